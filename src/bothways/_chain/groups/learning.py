"""From a surveyed table of groups to a fitted chain."""

from dataclasses import replace

import numpy as np

from bothways._chain.analysis import Analysis
from bothways._chain.fitting import catalogue_of, learn_gaps
from bothways._chain.gaps import Gaps, gap_patterns
from bothways._chain.groups.fitting import Fitting
from bothways._chain.groups.layout import Stage
from bothways._chain.groups.state import GroupedState
from bothways._chain.groups.structure import Structure
from bothways._chain.learning import at_mode, require_values, with_laplace
from bothways._chain.rules.finding import Texts
from bothways._chain.survey import ChainSurvey
from bothways._chain.veil import rounded_ends
from bothways._data.panels import Panels
from bothways._inference.settings import Sampling
from bothways._link.regression import by_nuts
from bothways._regression.catalogue import FEW_ROWS
from bothways._util.arrays import Array
from bothways._util.threads import borrowed_threads


def learn_groups(
    survey: ChainSurvey,
    panels: Panels,
    texts: Texts,
    first: list[int],
    analysis: Analysis | None,
    sampling: Sampling | None,
) -> GroupedState:
    """Find the structure, fit the links of each stage, and draw any posterior."""
    panel, depth, is_whole = panels.gathered()
    require_values(survey.schema, panel.X)
    depth[survey.schema.empty] = len(survey.grouping.keys)
    for identifier in survey.identifiers:
        if not identifier.repeats or identifier.depth == len(survey.grouping.keys):
            depth[identifier.column] = identifier.depth % (len(survey.grouping.keys) + 1)
    if np.count_nonzero(panel.nesting.follows) < FEW_ROWS:
        panels = replace(panels, grouping=replace(panels.grouping, time=None))
        panel = panel._replace(nesting=panel.nesting._replace(follows=panel.weight < 0))
    structure = Structure.of(panels, panel, depth, texts, survey)
    with borrowed_threads as n_threads:
        fitting = Fitting(structure, panel, first, analysis, n_threads)
        fits = fitting.run(panels, is_whole=is_whole)
        gaps, by_size = _gaps(fitting), fitting.by_size()
    layout, stages = fitting.layout, fitting.layout.stages
    studies = {stage: fitting.study(stage, fitting.known) for stage in stages}
    of_columns = {j: studies[Stage(layout.depth[j])] for j in fits[0].links.order}
    chains = [at_mode(fit, survey.identifiers, of_columns) for fit in fits]
    state = GroupedState(
        fitting.model.approximation,
        tuple(chains),
        tuple(by_size.get(j, np.zeros(1)) for j in fits[0].estimates),
        structure.texts,
        tuple(gaps),
        np.array([*gaps.values()], int),
        len(panel.X) / len(panel.nesting.heads(0)),
        _lengths(panel.nesting.sizes(layout.of_rows - 1), survey.veil.min_count),
    )
    if sampling is None:
        return state
    if sampling.nuts is not None:
        return by_nuts(state, panels, sampling)
    sampling = sampling.within(sum(point.size for chain in chains for point in chain.points))
    completed, rng = fitting.completed([fitting.X]), sampling.rng()
    for follow, fit in enumerate(fits):
        own = {j: completed[stage] for stage, j in fitting.estimates if stage.follow == follow}
        chains[follow] = with_laplace(chains[follow], fit, own, sampling, rng)
    return replace(state, chains=tuple(chains))


def _lengths(sizes: Array, min_count: int) -> tuple[int, int]:
    """Return those of the shortest history and of the longest, which are to be no one's."""
    if min_count == 1:
        return int(sizes.min()), int(sizes.max())
    low, high = rounded_ends(sizes, min_count)
    return max(int(low), 1), int(high)


def _gaps(fitting: Fitting) -> dict[Gaps, int]:
    """Learn where gaps lie, each pattern at the depth of the groups that it covers whole."""
    layout, nesting, links = fitting.layout, fitting.nesting, fitting.model.links[0]
    X = links.rules.as_seen(np.where(is_gap := fitting.is_gap, np.nan, fitting.X), ~fitting.missing)
    order, found = (
        [j for j in links.order if layout.roles[j] in ("", "effect", "size")],
        dict[Gaps, int](),
    )
    for pattern in gap_patterns(order, X, is_gap):
        marks = np.where(pattern.applies, pattern.is_gap, np.nan)
        depth = int(np.count_nonzero(nesting.agreement(marks[:, None])[2]))
        depth = max([depth, *(d for gaps, d in found.items() if gaps.columns[0] in pattern.after)])
        rows, study = fitting.rows[Stage(depth)], fitting.study(Stage(depth), X)
        given = [j for j in pattern.given if layout.depth[j] <= depth]
        catalogue = catalogue_of(links.rules.schema, study.X, study.weight, fitting.veil)
        own = pattern._replace(
            is_gap=pattern.is_gap[rows], applies=pattern.applies[rows], given=given
        )
        found[learn_gaps(catalogue, own)] = depth
    return found
