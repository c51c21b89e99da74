"""A sampler whose back end has no model, and reads its prompt by rule. Masks and limits are the real ones.

If the chat has replies between « and », it gives the first on the first turn, the second on the second, and
so on. Otherwise it lists the people in the user's message, as records if the schema has a "city" and else as
names. Like a real model, it also lists what is left of a person whose lines were cut off.
"""

import json
import re
import sys

from sampler_service.main import main
from sampler_service.text.transcript import Transcript
from tests.seam.scripted_service.main import ScriptedBackend

PERSON = re.compile(r"(?:Name:\s(?P<name>\w+(?:\s\w+)?)\.?\s?)?(?:City:\s(?P<city>\w+))?")


def reply_to(request):
    asked, *later = [each.content for each in request.messages if each.role == "user"]
    if replies := re.findall("«(.*?)»", asked):
        return replies[min(len(later), len(replies) - 1)]
    people = [found.groupdict() for found in PERSON.finditer(asked) if found[0]]
    if any("capital" in each for each in later):
        people = [each | {"city": each["city"] and each["city"].title()} for each in people]
    schema = request.constraint.text
    if '"city"' in schema:
        items = [{"name": each["name"] or "City", "city": each["city"] or "Name"} for each in people]
    else:
        items = [each["name"] for each in people if each["name"]]
    if "uniqueItems" in schema:
        items = [*{json.dumps(each): each for each in items}.values()]
    return json.dumps({"people" if '"people"' in schema else "answer": items})


class ReaderBackend(ScriptedBackend):
    def start(self, prepared, stream):
        if "hang" not in prepared.request.messages[-1].content.split():
            self._write(reply_to(prepared.request).encode(), prepared, Transcript(prepared, 0), stream)


if __name__ == "__main__":
    sys.exit(main(load_backend=ReaderBackend))
