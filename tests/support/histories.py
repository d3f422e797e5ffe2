"""What the recorder has kept of a job, as the command gives it."""

from harness import ask


def only_rank(job):
    [rank] = ask("history", job.dir)["ranks"]
    return rank


def numbers_in(job):
    """Each name's steps and values, of all processes."""
    numbers = {}
    for rank in ask("history", job.dir)["ranks"]:
        for it in rank["numbers"]:
            numbers.setdefault(it["name"], []).append((it["step"], it["value"]))
    return numbers


def findings_of(job, kind):
    return [it for it in ask("explain", job.dir, expect=None)["findings"] if it["kind"] == kind]


def unseen_in(job):
    return "\n".join(ask("explain", job.dir, expect=None)["unseen"])
