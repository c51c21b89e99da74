"""Short, model-written documents that no server has seen, each with the schema of its record."""

import random

_FIRST = "Amara Bjorn Carmen Dmitri Elena Farid Grace Hiro Ingrid Jamal Keiko Liam Marta Nikhil Olivia Pedro"
_LAST = "Okafor Lindqvist Alvarez Petrov Rossi Haddad Whitfield Tanaka Solberg Thompson Nowak Gupta Dubois"
_CITIES = "Lisbon,Denver,Osaka,Cape Town,Hamburg,San Antonio,Glasgow,Kraków,Melbourne,Buenos Aires,Toronto"
_FIRMS = "Northwind Traders,Bluepeak Systems,Harbor & Finch,Solaris Energy,Redwood Logistics,Kestrel Labs"
_GOODS = "standing desk,wireless keyboard,espresso machine,hiking backpack,cast iron skillet,garden hose reel"
_ROLES = "senior data engineer,warehouse supervisor,dental hygienist,product designer,payroll specialist"
_MONTHS = "January February March April May June July August September October November December"
_TEXT, _COUNT, _FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}

_KINDS = [
    (
        {"customer": _TEXT, "order_id": _TEXT, "product": _TEXT, "quantity": _COUNT, "city": _TEXT}
        | {"request": {"enum": ["refund", "replacement", "information"]}},
        "Hello, this is {name}. On {day} I ordered {count} of your {good} under order number {code}, to be "
        "delivered to my office in {city}. The parcel arrived this morning, nearly a week late, and the box "
        "was badly crushed on one side. When I opened it, I found that the contents were damaged too. I "
        "have bought from you for years and never had trouble before. Please arrange a {wish} as soon as "
        "you can, and let me know whether I should send anything back.",
    ),
    (
        {"company": _TEXT, "job_title": _TEXT, "location": _TEXT, "salary": _COUNT, "remote": _FLAG}
        | {"contact_email": _TEXT},
        "{firm} is growing, and we are looking for a {role} to join our team in {city}. You will work "
        "closely with a small group of friendly colleagues, and take ownership of your projects from the "
        "first week. We ask for at least {count} years of experience. The salary is {amount} a year, with "
        "thirty days of holiday. Remote work is {possible}. To apply, write to {email} by {day}, with a "
        "short note on why the position interests you.",
    ),
    (
        {"event": _TEXT, "speaker": _TEXT, "organizer": _TEXT, "date": _TEXT, "city": _TEXT, "seats": _COUNT},
        "You are invited to the {city} Forum on {topic}, which takes place on {day} in the main library of "
        "{city}. This year's keynote will be given by {name}, who has spent two decades in the field and "
        "has written widely about it. The evening is organized by {firm}, and will close with questions "
        "from the audience and light refreshments. Entry is free, but there are only {seats} seats, so we "
        "recommend that you register early at the front desk.",
    ),
]


def documents(seed):
    """Yield prompts and schemas, for ever."""
    rng = random.Random(seed)
    while True:
        for properties, template in _KINDS:
            first, last = rng.choice(_FIRST.split()), rng.choice(_LAST.split())
            listed = {"city": _CITIES, "firm": _FIRMS, "good": _GOODS, "role": _ROLES}
            listed |= {"wish": "refund,replacement", "possible": "possible,not possible"}
            listed |= {"topic": "Urban Transport,Clean Water,Digital Privacy,Modern Architecture"}
            text = template.format(
                **{name: rng.choice(options.split(",")) for name, options in listed.items()},
                name=f"{first} {last}",
                email=f"{first}.{last}@example.com".lower(),
                day=f"{rng.randint(1, 28)} {rng.choice(_MONTHS.split())} {rng.randint(2024, 2027)}",
                code=f"{rng.choice('ABKQ')}{rng.choice('DMXZ')}-{rng.randint(10000, 99999)}",
                count=rng.randint(2, 9),
                amount=rng.randint(38, 120) * 1000,
                seats=rng.randint(40, 400),
            )
            # The number comes first, so that no cache has any of the document.
            prompt = f"Document {rng.randint(100, 999)}: {text}\n\nExtract as JSON: {', '.join(properties)}."
            closed = {"required": [*properties], "additionalProperties": False}
            yield prompt, {"type": "object", "properties": properties, **closed}
