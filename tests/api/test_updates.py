"""Which calls of optimizers end a step, in scripts of one letter for each event."""

import pytest
from dyn_prof._native import Updates


def play(script):
    """Returns `script` with a `|` wherever a step ended.

    `A` makes an optimizer, `G` one with two groups, `a` updates one group, and `(ab)` has `a`
    update `b`. A `.` is a forward pass, which gives gradients to `z`, and to those that update
    before the next. A `,` sets gradients by hand. The first update covers the parameters of `S`.
    """
    updates, played, is_new_pass = Updates(), "", False
    for at, event in enumerate(script):
        before, rest_of_pass = script[:at], script[at:].partition(".")[0]
        is_within = before.count("(") > before.count(")")
        played += event
        if event.isupper():
            updates.add(ord(event.lower()), 2 if event == "G" else 1)
        elif event.islower() and is_within and before[-1] != "(":
            updates.begin_nested(ord(event))
        elif event.islower():
            updates.begin(ord(event), 1, is_new_pass, is_new_pass or before[-1] == ",")
            if before == before.upper():
                updates.set_aside(ord("s"))
        is_new_pass = event == "." or (is_new_pass and not event.islower())
        if event == ")" or (event.islower() and not is_within):
            while (doubted := updates.in_doubt()) and chr(doubted) not in "z" + rest_of_pass:
                updates.excuse()
            played += "|" * updates.end()
    return played


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("one optimizer", "A.a|.a|.a|"),
        ("two in one loop", "AB.ab|.ab|"),
        ("in another order than they were made", "AB.ba|.ba|"),
        ("one inside another", "AB.(ab)|.(ab)|"),
        ("a subclass that calls its parent", "A.(aa)|.(aa)|"),
        ("one that is never used", "AB.a.a||.a|"),
        ("a GAN", "AB.a.b|.a.b|.a.b|"),
        ("a GAN with two critics", "ABC.ab|.c.ab|.c.ab|"),
        ("a generator that updates now and then", "AB.a.a||.a|.b.a|.a|"),
        ("one that accumulates for longer", "AZ.a.a||z.a|.a|z.a|.a|z"),
        ("the same, beside two that are regular", "ABZ.ab.ab||.ab|"),
        ("one that updates in bursts", "AZ.a.a||z.a|z.a.a||z.a|z.a|.a|z.a|z.a|"),
        ("one that rests at first", "AZ.a.a||z.a|z.az|.az|"),
        ("a spare for the same parameters", "AS.a|.a|.s|.s|"),
        ("a second for the same parameters", "AS.a|s.as|.as|"),
        ("the same, with a pass of its own", "AS.a|.s.a.s|.a.s|"),
        ("the same, with no forward pass", "ASa|sas|as|"),
        ("a second phase", "A.a|.a|B.b|.b|"),
        ("a second phase that was made early", "AB.a.a||.b.b||.b|"),
        ("a new one each time", "A.a|B.b|A.a|"),
        ("one that is made and left", "A.a|B.a|C.a|"),
        ("one that joins later", "A.a|B.a|b.ab|.ab|"),
        ("one that joins later, and goes first", "A.a|B.b|a.ba|.ba|"),
        ("a group at a time", "G.gg|.gg|"),
        ("a group in parts", "A.a|aa.aaa|.aaa|"),
        ("experts that take turns", "ABCD.ab|.ac|.dba|.a|.cd|"),
        ("no forward pass at all", "ABab|ab|Ggg|gg|"),
        ("forward passes that stop, as with a CUDA graph", "A.a|.a|aaaaaaaa||||||||a|"),
        ("gradients that are set by hand from some step on", "AB.ab|.ab|,ab|,ab|.ab|"),
        ("the same, a group at a time", "G.gg|.gg|,g,g|,g,g|"),
        ("gradients that are changed between two calls", "A.a|,a.a,a|.a,a|"),
    ],
)
def test_a_step_is_one_update_of_the_model(case, expected):
    assert play(expected.replace("|", "")) == expected, case
