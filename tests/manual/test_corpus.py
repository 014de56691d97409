def test_a_corpus_is_made_and_scored(page):
    made, scored = page("accuracy").type()
    assert (made["runs"], scored["runs"]) == (12, made["failed"])
    assert scored["outcomes"] == {"kinetics": {"passed": 12 - made["failed"], "failed": made["failed"]}}
