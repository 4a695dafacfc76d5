"""Wide vectors on events, and attributes of nodes."""

import numpy as np
import pandas as pd
import pytest

import spikeloom
from spikeloom import InputError
from spikeloom.graphs.events.projection import fit_components
from spikeloom.graphs.events.wording import Wording
from spikeloom.graphs.randomness import node_keys
from spikeloom.runs.folder import Run
from tests.streams.events import EARLIER, LINKS, ends, payments, streamed
from tests.tables import command, contents

NAMES = [f"v{number}" for number in range(1, 41)]
CLASSES = {"task": "events", "event_labels": "bad", "widths": (16,), "epochs": 3, "teacher": "none"}


def with_vectors():
    """The class follows from a direction of the vector in which it hardly varies."""
    table = payments()[["source", "target", "time"]]
    random = np.random.default_rng(0)
    vectors = random.normal(size=(len(table), 5)) @ random.normal(size=(5, 40)) + random.normal(size=(len(table), 40))
    table = table.assign(bad=(random.random(len(table)) < 0.2) * 1)
    vectors += table.bad.to_numpy()[:, None] * random.choice([-0.6, 0.6], 40)
    return table.join(pd.DataFrame(vectors.round(3), columns=NAMES))


WIDE = with_vectors()
LISTED = WIDE.drop(columns=NAMES).assign(vector=WIDE[NAMES].to_numpy().tolist())
JODIE = "source,target,time,bad,comma_separated_list_of_features\n" + WIDE.to_csv(index=False, header=False)


@pytest.fixture(scope="module")
def wide_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("wide") / "run"
    assert spikeloom.train(WIDE, run, attributes="v1..v40", **CLASSES)["float"]["auc"] > 0.95
    return run


def test_a_range_of_columns_is_read_alike_everywhere(wide_run, tmp_path):
    expected = spikeloom.predict(wide_run, WIDE).score[:300]
    some = WIDE[:300]
    texts = (
        some[some.columns[::-1]].to_csv(index=False, sep=";", decimal=","),
        some.to_json(orient="records", lines=True),
    )
    for text, options in zip(texts, ({"decimal": ","}, {}), strict=True):
        np.testing.assert_array_equal(streamed(wide_run, text, tmp_path, history="none", **options)[0].score, expected)
    for given in (
        some[NAMES],
        some[NAMES].to_numpy(),
        {"v1..v40": LISTED.vector[:300]},
        {"v1..v40": some[sorted(NAMES)]},
    ):
        np.testing.assert_array_equal(
            spikeloom.open_stream(wide_run, history="none").process(*ends(some), given), expected
        )
    stream = spikeloom.open_stream(wide_run)
    assert (
        "this event has component 1 of v1..v40" in stream.explain("a1", "a2", stream.time + 1, LISTED.vector[0])[0][0]
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (LISTED.to_csv(index=False), "vector"),
        (LISTED.to_json(orient="records", lines=True), "vector"),
        (JODIE, "comma_separated_list_of_features"),
    ],
    ids=["csv", "json", "jodie"],
)
def test_a_column_of_lists_equals_the_range(wide_run, tmp_path, text, name):
    (tmp_path / "events.txt").write_text(text)
    spikeloom.train(tmp_path / "events.txt", tmp_path / "run", attributes=name, **CLASSES)
    expected = spikeloom.predict(wide_run, WIDE).score
    np.testing.assert_array_equal(spikeloom.predict(tmp_path / "run", tmp_path / "events.txt").score, expected)
    np.testing.assert_array_equal(streamed(tmp_path / "run", text, tmp_path, history="none")[0].score, expected)


def test_a_bad_vector_is_named(wide_run, tmp_path):
    bad = WIDE.astype({"v7": object})
    bad.loc[2, "v7"], bad.loc[1, "v8"] = "high", np.nan
    with pytest.raises(InputError, match="row 2: 'v7' holds 'high'"):
        spikeloom.predict(wide_run, bad)
    counts = streamed(wide_run, bad[:5].to_csv(index=False), tmp_path, history="none")[1]
    assert (counts["answered"], counts["malformed"]) == (4, 1)
    with pytest.raises(InputError, match=r"v1\.\.v40; it lacks 'v7'"):
        spikeloom.predict(wide_run, WIDE.drop(columns="v7"))
    with pytest.raises(InputError, match="has 3 numbers, where the run's has 40"):
        spikeloom.open_stream(wide_run, history="none").score("a1", "a2", 1, [1, 2, 3])
    with pytest.raises(InputError, match="row 3: 'vector' has 1 numbers, where the vectors have 40"):
        spikeloom.train(
            LISTED.assign(vector=[*LISTED.vector[:3], [1], *LISTED.vector[4:]]),
            tmp_path / "a",
            attributes="vector",
            **CLASSES,
        )
    with pytest.raises(InputError, match="known only after its event"):
        spikeloom.train(WIDE, tmp_path / "b", attributes="bad..v40", **CLASSES)


def test_unusual_gaps_in_vectors_are_warned_of(wide_run, tmp_path):
    for table, count in (WIDE[-50:], 0), (WIDE[-50:].assign(v3=np.nan), 1):
        table.to_csv(tmp_path / "later.csv", index=False)
        for name, *options in ["predict", "--out", tmp_path / f"{count}.csv"], ["stream", "--history", "none"]:
            assert command(name, wide_run, tmp_path / "later.csv", *options).err.count("lacks more of its") == count


def test_components_follow_the_variance_and_are_uncorrelated_with_a_discriminant():
    from sklearn.decomposition import PCA

    vectors = WIDE[NAMES].to_numpy()
    expected = PCA(2).fit_transform((vectors - vectors.mean(0)) / vectors.std(0)).T
    for projection, component in zip(fit_components(vectors, 2), expected, strict=True):
        assert abs(np.corrcoef(projection(vectors), component)[0, 1]) > 0.999
    first, second = (projection(vectors) for projection in fit_components(vectors, 2, WIDE.bad.to_numpy()))
    assert abs(np.corrcoef(first, WIDE.bad)[0, 1]) > 0.75
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


def shops():
    """Each buyer comes once, and buys in its own town. Only the table of nodes says which that is."""
    random = np.random.default_rng(0)
    targets = random.integers(60, size=4_000)
    events = pd.DataFrame({"user": range(4_000), "item": targets, "time": range(4_000)})
    towns = np.array(list("abcdef"))[np.r_[targets, range(60)] % 6]
    nodes = pd.DataFrame({"node": [*range(4_000), *range(60)], "kind": ["user"] * 4_000 + ["item"] * 60, "town": towns})
    return events, nodes.assign(age=np.r_[random.integers(18, 80, 4_000), [np.nan] * 60])


SALES, NODES = shops()


@pytest.fixture(scope="module")
def towns_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("towns")
    NODES.drop(index=range(3_900, 4_000)).to_csv(folder / "nodes.csv", index=False)
    assert spikeloom.train(SALES[:3_800], folder / "run", features=folder / "nodes.csv", **LINKS)["float"]["auc"] > 0.88
    return folder / "run"


def test_attributes_of_nodes_count_from_their_first_query(towns_run):
    later = SALES[3_800:]
    asked = later.user, later.item, later.time
    for features, known in (None, 100), (NODES[3_900:], 200):
        expected = spikeloom.predict(towns_run, later, features=features).score
        np.testing.assert_array_equal(spikeloom.open_stream(towns_run, features=features).process(*asked), expected)
        stream = spikeloom.open_stream(towns_run, features=features)
        is_right = [int(stream.top(user, 4_000, 1)[0][0]) % 6 == item % 6 for user, item in later.to_numpy()[:, :2]]
        assert all(is_right[:known])
        assert sum(is_right[known:]) < 40
    assert stream.explain(3_800, later.item.iloc[0], 4_000)[0][0] == "the target is like the source in town"
    assert spikeloom.verify(towns_run, backend="native")["verify"]["native"]["mismatches"] == 0


def test_a_frame_of_nodes_is_matched_by_its_ids(tmp_path):
    nodes = pd.DataFrame({"account": range(90), "risk": np.arange(90) % 7}).sample(frac=1, random_state=0)
    events = EARLIER.replace(r"^a", "", regex=True)
    for number, features in enumerate((nodes, nodes.reset_index(drop=True), nodes.set_index("account"))):
        spikeloom.train(events, tmp_path / str(number), features=features, **LINKS | {"epochs": 1})
        found = Run(tmp_path / str(number)).data.log.nodes.bins_of(node_keys(map(str, range(90))))
        np.testing.assert_array_equal(found, 1 + np.arange(90)[:, None] % 7)


def test_new_nodes_with_no_attributes_are_named(towns_run, tmp_path):
    SALES[3_800:].to_csv(tmp_path / "later.csv", index=False)
    NODES.to_csv(tmp_path / "nodes.csv", index=False)
    for options, count in ([], 1), (["--features", tmp_path / "nodes.csv"], 0):
        for name in "predict", "stream":
            result = command(name, towns_run, tmp_path / "later.csv", "--out", tmp_path / f"{name}{count}", *options)
            assert result.err.count("no attributes for 100 nodes ('user:3900'") == count


def test_an_id_may_have_its_kind_as_in_a_table_of_nodes(towns_run):
    stream = spikeloom.open_stream(towns_run)
    assert stream.top("user:7", 4_000) == stream.top(7, 4_000)
    plain, with_kinds = (
        spikeloom.predict(towns_run, pd.DataFrame([[*row, 4_000]], columns=SALES.columns)).score[0]
        for row in ((7, 9), ("user:7", "item:9"))
    )
    assert plain == with_kinds == stream.score("user:7", "item:9", 4_000)[0]


def test_an_update_takes_new_attributes_and_forgets_old_ones(towns_run, tmp_path):
    spikeloom.update(towns_run, None, tmp_path / "new", features=NODES[3_900:], forget="user:7", epochs=0)
    expected = spikeloom.open_stream(towns_run, features=NODES).top(3_950, 4_000, 10)
    assert dict(spikeloom.open_stream(tmp_path / "new").top(3_950, 4_000, 10)).keys() == dict(expected).keys()
    key = node_keys(["user:7"]).tobytes()
    assert [key in b"".join(contents(run).values()) for run in (towns_run, tmp_path / "new")] == [True, False]


def test_a_node_that_has_only_attributes_can_be_forgotten(towns_run, tmp_path):
    spikeloom.update(towns_run, None, tmp_path / "new", features=NODES, forget="user:3999", epochs=0)
    assert "user:3999" not in Run(tmp_path / "new").data.log.nodes
    assert "user:3998" in Run(tmp_path / "new").data.log.nodes
    stream = spikeloom.open_stream(towns_run, features=NODES)
    stranger = stream.score("stranger", range(20), 4_000)
    assert (stream.score(3_999, range(20), 4_000) != stranger).any()
    stream.forget("user:3999")
    np.testing.assert_array_equal(stream.score(3_999, range(20), 4_000), stranger)


def test_a_wide_table_of_nodes_equals_an_array(tmp_path):
    events = EARLIER.replace(r"^a", "", regex=True)
    vectors = np.random.default_rng(0).normal(size=(90, 40))
    tables = []
    for number, features in enumerate((vectors, pd.DataFrame(vectors, columns=NAMES).rename_axis("id"))):
        spikeloom.train(events, tmp_path / str(number), features=features, **LINKS | {"epochs": 1})
        data = Run(tmp_path / str(number)).data
        tables.append(data.log.nodes.bins)
    np.testing.assert_array_equal(*tables)
    last = Wording(data.whole.recipe, data.log).text(5, data.whole.channels - 1)
    assert last == "the target is like the source's latest target in component 8 of the numbers"


def test_a_table_of_nodes_that_does_not_fit_is_refused(towns_run, links_run, tmp_path):
    with pytest.raises(InputError, match="lacks 'age'"):
        spikeloom.open_stream(towns_run, features=NODES.drop(columns="age"))
    with pytest.raises(InputError, match="trained with no features"):
        spikeloom.open_stream(links_run, features=NODES[:9].drop(columns="kind"))
    for features, cause in (
        (pd.concat([NODES, NODES[:1].assign(town="z")]), "'user:0' has other attributes"),
        (NODES.assign(node=NODES.node + 9_000), "no row belongs to a node"),
        ("deepwalk", "a stream takes a table"),
    ):
        with pytest.raises(InputError, match=cause):
            spikeloom.train(SALES, tmp_path, features=features, **LINKS)
