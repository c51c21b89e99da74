"""Reads a long source in overlapping pieces, and joins the pieces' lists into one.

`reading` is the plan, and the place to start. It uses the others in this order:

    cutting   Cuts the source at paragraphs, sentences or lines.
    placing   Finds where in the source each item of a reply came from.
    merging   Keeps one copy of each item that several pieces saw, and puts the items in the source's order.
    joining   Writes those items as one reply, which is then validated like any other.
"""
