"""The text that the small models train on: made-up notes from a harbour town.

A grammar composes it from the words below. It is spelled like English, means nothing,
and is too long and too varied for a small model to learn by heart. Only integer arithmetic
chooses the words, so the text is the same on every Python and every system.
"""

import re
from collections.abc import Iterator, Sequence

LENGTH = 400_000

# The commoner words of each kind come first.
WORDS = {
    "thing": """
        boat letter house door table road engine window map rope lamp wall garden bridge key
        basket clock field ticket wagon bottle ladder coat book chair gate barrel picture bell
        roof net stone machine parcel blanket kettle wheel sail mirror candle fence hammer tower
        bucket cart notebook anchor chimney drawer pocket saddle shovel carpet pump signal
        needle curtain cupboard plank ribbon whistle bicycle lantern pillow oven boiler magnet
        newspaper envelope umbrella violin telescope cabinet jacket jar jug axle buckle cable
        chain crate cushion dial drum fiddle flag funnel glove hinge hook kite lever lock mast
        medal nail oar paddle pencil pipe plate pulley quilt raft rudder sack scale screw sieve
        spoon spring stove thimble trumpet trunk valve vase wire zipper apron badge banner beam
        bolt boot bowl brick broom button canoe chart chisel coin collar cork crane cradle desk
        diagram easel feather filter flask fork frame gauge gear globe handle helmet invoice
        journal label ledger mallet manual marble mitten nozzle package panel pebble piano
        piston puzzle receipt rivet ruler sample shutter sledge socket statue stool tablecloth
        tank teapot thermometer tile timetable tractor tray trolley tunnel wallet wardrobe wedge
        """,
    "person": """
        captain teacher farmer neighbour doctor stranger driver baker sailor mayor clerk student
        keeper cook pilot engineer visitor miller nurse porter merchant judge painter tailor
        carpenter gardener inspector soldier cousin uncle aunt widow apprentice shepherd butcher
        printer weaver chemist librarian musician passenger plumber surveyor treasurer guard
        astronomer barber brewer conductor customer dentist diver editor explorer grocer
        jeweller lawyer mason mechanic messenger photographer poet potter scholar secretary
        singer umpire
        """,
    "stuff": """
        water bread salt paper coal sand milk timber oil wool tea flour iron glass rain smoke
        butter copper sugar cloth ice honey rice ink chalk cheese coffee barley leather gravel
        paint soap wax vinegar straw clay pepper silver cotton ginger mustard rubber zinc quartz
        """,
    "idea": """
        plan question price reason answer story rule mistake journey result promise method habit
        change measure problem warning purpose argument choice delay difference example opinion
        pattern rumour secret history balance bargain condition decision discovery distance
        excuse experiment explanation fortune instruction invention lesson memory number object
        occasion position quantity quarrel request routine schedule solution suggestion surprise
        system theory tradition value version weight
        """,
    "place": """
        harbour market river village station kitchen school hill island office yard forest mill
        square valley shore workshop cellar meadow library orchard quay lighthouse barn attic
        bakery canal chapel cliff courtyard factory ferry garage hospital hotel junction lagoon
        marsh museum pier plaza quarry reservoir ridge stable theatre vineyard warehouse wharf
        """,
    "quality": """
        old small new good long heavy little large white dark empty last other first cold narrow
        broken green bright quiet strange red warm wooden clean second plain rough thin wide
        black round wet blue simple careful famous dry yellow sharp short soft strong tall cheap
        deep early foreign gentle hollow honest loose modern proper rusty smooth steady useful
        ancient awkward bitter brave brown busy clever common crooked curious damp delicate
        different dusty eager elegant enormous exact expensive faint familiar fragile frozen
        golden grey handsome hidden important jolly lazy lucky missing muddy nervous ordinary
        patient peculiar polite precious purple ragged remarkable shallow silent slippery solid
        spare splendid sticky stubborn tidy tiny uneven unusual valuable weary wise young
        """,
    "did": """
        found took made saw brought kept left opened carried moved held bought sold built lost
        gave used wanted closed watched pulled lifted showed turned cleaned counted covered sent
        mended painted pushed dropped followed measured noticed ordered packed reached checked
        borrowed broke caught chose described drew examined fetched filled fixed forgot hid hung
        inspected loaded locked marked mentioned needed offered polished raised received removed
        repaired replaced returned shook studied tested threw tied touched washed weighed
        wrapped admired adjusted arranged balanced buried collected compared copied damaged
        delivered designed discovered dragged emptied exchanged fastened folded gathered guarded
        hauled ignored imagined judged labelled oiled praised recognised rescued scrubbed seized
        sketched squeezed stacked stole tightened traded unpacked varnished
        """,
    "do": """
        find take make see bring keep leave open carry move hold buy sell build use close watch
        lift show turn clean count cover send mend paint push follow measure order check borrow
        choose describe draw examine fetch fill fix forget hide inspect load lock mark offer
        raise remove repair replace return study test wash weigh wrap adjust arrange collect
        compare deliver exchange explain protect provide remember require share spare trust
        understand
        """,
    "doing": """
        making looking taking carrying reading holding moving cleaning counting mending painting
        watching building opening selling testing washing loading checking drawing fixing
        packing choosing finding hiding lifting measuring pulling repairing sorting turning
        weighing
        """,
    "went": """
        went came walked stood waited sat ran stayed worked arrived slept stopped looked lived
        returned hurried climbed rested sailed wandered drove laughed listened paused rode sang
        shouted swam argued danced hesitated jumped knelt lingered marched travelled whispered
        """,
    "said": """
        said thought knew heard believed wrote agreed explained hoped feared answered noticed
        remembered supposed admitted announced complained decided doubted guessed insisted
        learned promised realised replied reported suspected
        """,
    "how": """
        again slowly quickly carefully quietly alone together easily gladly suddenly twice badly
        calmly eagerly exactly firmly gently happily neatly openly patiently politely proudly
        roughly sadly safely secretly silently steadily warmly wisely anxiously briskly
        cheerfully
        """,
    "name": """
        Anna Tom Maria Peter Ruth Omar Clara Hugo Ines Jonas Lena Felix Nadia Walter Edith Kofi
        Sofia Bruno Greta Daniel Yusuf Vera Ivan Zoe Quentin Ursula Xavier Priya Mei Leo
        """,
    "day": "Monday Friday Sunday Tuesday Saturday Thursday Wednesday",
    "month": "May March June October April January August December July November February",
    "period": "morning night day week evening winter year summer afternoon spring month autumn",
    "count": "two three four five six ten seven eight nine twelve twenty forty eleven fifty",
    "unit": "metres pounds litres hours miles crowns minutes inches tons degrees yards gallons",
    "the": "the the the the this that her his their our every each my your another",
    "near": "in at to from near by behind through across under beside towards beyond around",
    "can": "will can would must could should may might cannot",
    "because": "when because if while although before after until since unless whenever",
    "and": "and but so and yet or",
    "they": "she he they we you I nobody someone everyone",
    "often": "not never always often still also usually seldom sometimes hardly already",
    "digit": "1 2 3 4 5 6 7 8 9",
}

# A name in braces stands for one of that name's phrases, or for one of its words.
PHRASES = {
    "sentence": [
        "{clause}.",
        "{clause}, {and} {clause}.",
        "{because} {clause}, {clause}.",
        "{when}, {clause}.",
        "{clause} {because} {clause}.",
        "{who} {said} that {clause}.",
        "the {idea} of {what} is {often} {quality}.",
        '"{Clause}," {said} {name}.',
        "there were {count} {thing}s {where}, {and} {who} {did} them {how}.",
        "why did {who} {do} {what}?",
        "{clause}; {clause}.",
        "it is {quality} to {do} {what} without {doing} {what}.",
        "{what} ({amount}) was {often} {where}.",
        "{who} {did} these: {thing}s, {thing}s, {stuff} and {stuff}.",
        "the {idea} was {quality}: {amount} for {what}, and {amount} for {what}.",
        '{who} asked, "Who {can} {do} {what}?"',
        "what a lot of {stuff} {who} {did} {when}!",
    ],
    "clause": [
        "{who} {did} {what}",
        "{who} {went} {where}",
        "{who} {did} {what} {where}",
        "{who} {can} {do} {what}",
        "{what} was {quality}",
        "{who} {went} {how} {where}",
        "{who} {did} {what} with {what}",
        "{who} had to {do} {what} {when}",
        "{who} {went} {where}, {doing} {what}",
        "{what} is {often} as {quality} as {what}",
        "{who} {how} {did} {what} for {who}",
    ],
    "who": [
        "the {person}",
        "{they}",
        "{name}",
        "{the} {quality} {person}",
        "{name} and {name}",
        "the {person}s of the {place}",
        "one of the {person}s",
        "the {person} who {did} {what}",
    ],
    "what": [
        "{the} {thing}",
        "the {quality} {thing}",
        "{the} {idea}",
        "the {thing}s",
        "some {stuff}",
        "{count} {quality} {thing}s",
        "the {idea} of the {thing}",
        "{name}'s {thing}",
        "{amount} of {stuff}",
        "all the {quality}, {quality} {thing}s",
        "the half-{quality} {thing}",
    ],
    "where": [
        "{near} the {place}",
        "{near} {the} {quality} {place}",
        "on the {thing}",
        "between the {place} and the {place}",
    ],
    "when": [
        "in the {period}",
        "on {day}",
        "that {period}",
        "after {count} {period}s",
        "by the end of {month}",
        "at {digit}:{digit}0",
    ],
    "amount": ["{count} {unit}", "{digit}{digit} {unit}", "{digit}.{digit} {unit}"],
}


def _random_numbers() -> Iterator[int]:
    """A linear congruential generator. `random.choice` may change with Python's version."""
    state = 1
    while True:
        state = (6364136223846793005 * state + 1442695040888963407) % 2**64
        yield state >> 32  # The low bits repeat soon.


def compose() -> str:
    """`LENGTH` characters of ASCII, on one line."""
    numbers = _random_numbers()
    choices = PHRASES | {kind: words.split() for kind, words in WORDS.items()}

    def choose(options: Sequence[str]) -> str:
        # Drawing the limit first favours the early options, as real text has common words.
        limit = 1 + next(numbers) % len(options)
        return options[next(numbers) % limit]

    def expand(kind: str) -> str:
        """A phrase of this kind. It starts with a capital if `kind` does."""
        phrase = re.sub(r"{(\w+)}", lambda slot: expand(slot[1]), choose(choices[kind.lower()]))
        return phrase[0].upper() + phrase[1:] if kind.istitle() else phrase

    sentences, length = [], 0
    while length < LENGTH:
        sentences.append(expand("Sentence") + " ")
        length += len(sentences[-1])
    return "".join(sentences)[:LENGTH]
