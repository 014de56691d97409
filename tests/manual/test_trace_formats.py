def test_both_plain_formats_are_read_judged_and_scored(page):
    manual = page("trace-formats")
    manual.save("csv", "traces/runs.csv")
    manual.save("json", "traces/more.jsonl")
    (found,) = manual.commands(
        "locate traces/ --fail-when 'steps.exists(s, has(s.result.energy) && s.result.energy > 0)'"
    )
    assert [(run["run"], run["outcome"]) for run in found["runs"]] == [
        ("more.jsonl:a", "pass"),
        ("runs.csv:a", "pass"),
        ("b", "fail"),
    ]
    assert manual.run().splitlines()[1] == str([100.0] * 5)
