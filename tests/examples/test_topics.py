import runpy
from pathlib import Path

main = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/topics.py"))["main"]


def test_the_topics_follow_the_labels(real_data, tmp_path):
    figures = main(real_data / "text/bbc_news.tsv.gz", tmp_path / "plot.png")
    assert len(figures["agreement"]) == 3
    assert min(figures["agreement"].values()) > 0.75
    expected = {"politics": "election", "tech": "mobile", "sport": "match", "business": "market"}
    for label, word in (expected | {"entertainment": "film"}).items():
        assert word in figures["top_words"][label]
    assert (tmp_path / "plot.png").stat().st_size > 10_000
