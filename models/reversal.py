"""Reversing a classifier, and two worlds that share one.

The data are made-up counts of emails, written out below.
"""

import pandas as pd

import bothways as bw
from bothways.families import Table

X = pd.DataFrame({"word": [1, 1, 0, 0]})
y = pd.Series([1, 0, 1, 0], name="spam")
word, spam = {"word": 1}, {"spam": 1}


def joint(counts):
    return bw.Joint(bw.LogisticRegression(alpha=0), Table(alpha=0)).fit(X, y, sample_weight=counts)


print("Of 10,000 emails, 1,000 hold a word; 800 of those and 1,200 of the others are spam.")
inbox = joint([800, 200, 1200, 7800])
print(f"  the classifier   P(spam | word) = {inbox.prob(spam, given=word):.3f}")
print(f"  the marginal     P(word)        = {inbox.prob(word):.3f}")
print(f"  together         P(spam)        = {inbox.prob(spam):.3f}")
print(f"  and in reverse   P(word | spam) = {inbox.prob(word, given=spam):.3f}")

print("\nOne classifier, in a world where the word is common and one where it is rare.")
common = joint([1800, 200, 800, 7200])
rare = common.with_marginal(pd.DataFrame({"word": [1, 0]}), sample_weight=[1, 99_999])
for name, world in {"common": common, "rare": rare}.items():
    print(
        f"  {name:<7} P(spam | word) = {world.prob(spam, given=word):.2f}"
        f"   P(spam, word) = {world.prob(spam | word):.6f}"
        f"   P(word | spam) = {world.prob(word, given=spam):.6f}"
    )
