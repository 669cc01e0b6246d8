"""Find five topics in BBC news articles, from the words that occur together.

Run ``python docs/examples/topics.py corpus.tsv [plot.png]``. The tokenised corpus is published as
``preprocessed_datasets/BBC_News/corpus.tsv`` in https://github.com/MIND-Lab/OCTIS, and comes from
Greene and Cunningham, ICML 2006. Its labels only score the result.
"""

import sys

import pandas as pd
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import normalized_mutual_info_score

from polyad.estimators import TopicModel


def main(data_path, plot_path=None):
    """Return each method's normalised mutual information with the labels, and the top words."""
    corpus = pd.read_csv(data_path, sep="\t", names=["text", "split", "label"])
    vectorizer = CountVectorizer(analyzer=str.split)
    counts, words = vectorizer.fit_transform(corpus.text), vectorizer.get_feature_names_out()

    agreement = {}
    for method in ("cp", "tucker", "anchor-free"):
        model = TopicModel(corpus.label.nunique(), method=method)
        chosen = model.fit_transform(counts).argmax(axis=1)
        agreement[method] = normalized_mutual_info_score(corpus.label, chosen)

    # The last model's topics, each named after the commonest label of its articles.
    names = pd.crosstab(chosen, corpus.label).idxmax(axis=1)
    tops = model.components_.argsort(axis=1)[:, ::-1][:, :10]
    if plot_path:
        figure = Figure(figsize=(2.4 * len(names), 3.4), layout="constrained")
        for axes, (topic, name) in zip(figure.subplots(1, len(names)), names.items(), strict=True):
            axes.barh(words[tops[topic]], 100 * model.components_[topic, tops[topic]])
            axes.set(title=name, xlabel="probability, %")
            axes.invert_yaxis()
        figure.savefig(plot_path)
    top_words = {name: list(words[tops[topic]]) for topic, name in names.items()}
    return {"agreement": agreement, "top_words": top_words}


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
