"""From a family and a table's schema to the blocks of a network."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from bothways._arrays import Array
from bothways._data.schema import Reading, Request, Schema
from bothways._data.table import Table
from bothways._data.target import Target
from bothways._generative.network import Network
from bothways._messages import listed
from bothways.families._block import Block
from bothways.families._family import Columns, Family
from bothways.families._fixed import ClassBlock, ClassPrior, Constant
from bothways.families._independent import Assignment, ByDtype, assign


def request_for(family: Family, header: Table) -> Request:
    """Say how a family wants each column of a table read."""
    n_columns = len(header.dtypes)
    reading, threshold = np.zeros(n_columns, np.int8), np.full(n_columns, np.nan)
    for index, part in assign(family, header.names, n_columns):
        if header.is_sparse and len(index):
            require_sparse_support(part)
        block_type = Block.type_for(part)
        reading[index] = Reading.GUESSED if isinstance(part, ByDtype) else block_type.reading
        threshold[index] = block_type.threshold(part)
    return Request(reading, threshold)


def require_sparse_support(family: Family) -> None:
    """Refuse a family that could take sparse input only by making it dense."""
    if not Block.type_for(family).takes_sparse(family):
        raise TypeError(
            "X is sparse, and this model needs dense data. BernoulliNB, MultinomialNB and "
            "LogisticRegression take sparse input; for others pass X.toarray()."
        )


def lay_out(family: Family, schema: Schema, target: Target, class_prior: Any) -> Network:
    """Bind families to their columns, and set constant and empty columns apart."""
    parts: Assignment = []
    constant = np.zeros(schema.n_columns, bool)
    for index, part in _simple_parts(family, schema):
        used = index[~schema.empty[index]]
        if Block.type_for(part).splits_constants:
            constant[used] = schema.constant[used]
            used = used[~constant[used]]
        if len(used):
            parts.append((used, part))
    stems = _stems([part for _, part in parts])
    if constant.any():
        parts.append((np.flatnonzero(constant), Constant()))
        stems.append("constant")

    n_classes = len(target.classes)
    blocks = [class_block(class_prior, target)]
    for (index, part), stem in zip(parts, stems, strict=True):
        if schema.is_sparse:  # its many columns are all alike
            levels = (_levels(schema, index[0]),) * len(index)
        else:
            levels = tuple(_levels(schema, j) for j in index.tolist())
        columns = Columns(schema.names, index, schema.sizes[index], levels, n_classes, stem)
        blocks.append(Block.type_for(part).bind(part, columns))
    network = Network(family, tuple(blocks), tuple(target.coordinate))
    return keep_names_apart(network) if network.is_conjugate else network


def class_block(class_prior: Any, target: Target) -> Block:
    """Make the block for P(y): estimated where `class_prior` is None, else fixed."""
    fixed = None if class_prior is None else _read_class_prior(class_prior, target.classes)
    nothing = np.empty(0, int)
    return ClassBlock.bind(
        ClassPrior(fixed), Columns(None, nothing, nothing, (), len(target.classes))
    )


def keep_names_apart(network: Network, names: list[set[str]] | None = None) -> Network:
    """Prefix the variables of any block whose `names` an earlier block has taken."""
    if names is None:
        names = [{*block.dims(), *block.standardised_dims()} for block in network.blocks]
    taken, blocks = {"x", "y"}, []
    for block, own in zip(network.blocks, names, strict=True):
        prefix = (block.columns.stem or "family") if own & taken else ""
        blocks.append(replace(block, prefix=prefix) if prefix else block)
        taken |= own
    return network.with_blocks(blocks)


def _simple_parts(family: Family, schema: Schema) -> Assignment:
    parts: Assignment = []
    for index, part in assign(family, schema.names, schema.n_columns):
        for columns, simple in (
            part.choose(index, schema) if isinstance(part, ByDtype) else [(index, part)]
        ):
            block_type = Block.type_for(simple)
            pools = type(simple) is block_type.declared_by and block_type.pools(simple)
            twin = next(
                (i for i, (_, other) in enumerate(parts) if pools and other == simple), None
            )
            if twin is None:
                parts.append((columns, simple))
            else:
                parts[twin] = np.union1d(parts[twin][0], columns), simple
    return parts


def _levels(schema: Schema, j: int) -> tuple[Any, ...]:
    if schema.sizes[j]:
        return schema.levels(j)
    return (float(schema.low[j]),) if schema.constant[j] else ()


def _stems(families: list[Family]) -> list[str]:
    if len(families) == 1:
        return [""]
    stems, seen = [], Counter[str]()
    for family in families:
        word = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(family).__name__).lower()
        seen[word] += 1
        stems.append(f"{word}{seen[word] if seen[word] > 1 else ''}")
    return stems


def _read_class_prior(class_prior: Any, classes: Array) -> tuple[float, ...]:
    given = class_prior
    if hasattr(class_prior, "keys"):
        by_label = dict(class_prior)
        if set(by_label) != set(classes.tolist()):
            raise ValueError(
                f"class_prior names {listed(by_label)}, but the classes are {listed(classes)}."
            )
        class_prior = [by_label[label] for label in classes.tolist()]
    try:
        probability = np.asarray(class_prior, float)
    except (TypeError, ValueError):
        probability = np.empty(0)
    if probability.shape != classes.shape:
        raise ValueError(
            f"class_prior needs one probability for each of the {len(classes)} classes "
            f"({listed(classes)}); got {given!r}."
        )
    if not ((probability >= 0).all() and abs(probability.sum() - 1) < 1e-6):
        raise ValueError(f"class_prior must be probabilities that sum to 1; got {given!r}.")
    return tuple((probability / probability.sum()).tolist())
