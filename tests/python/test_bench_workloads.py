import pytest

from bench import random_shapes
from bench.rivals import Rivals
from bench.session import WORKLOADS, Session
from treadle._bench import benchdnn
from treadle._bench.errors import WorkloadError
from treadle._bench.product_sizes import linear_sizes, matmul_shape

TEXT = '# Layers\nmb4ic8oc2n"first*3"\n\n--direction=concat\nic3_oc5_nsecond  # unquoted\n'


def parse_one(text):
    [problem] = benchdnn.parse([text], "given")
    return problem


@pytest.mark.parametrize(
    "saved",
    [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), TEXT.replace("\n", " \t\n  "), TEXT[:-1]],
)
def test_reads_a_file_as_people_save_it(tmp_path, saved):
    path = tmp_path / "layers.txt"
    path.write_bytes(saved.encode())
    problems = benchdnn.read_file(path)
    assert [(each.sizes, each.name, each.count, each.options) for each in problems] == [
        ({"mb": 4, "ic": 8, "oc": 2}, "first", 3, {}),
        ({"ic": 3, "oc": 5}, "second", 1, {"direction": "concat"}),
    ]
    assert problems[1].place == f"{path}:5"


def test_options_hold_until_they_are_reset():
    problems = benchdnn.parse(["--alg=GRU --a=1 t1", "--a=2", "t2", "--reset", "t3"], "given")
    assert [each.options for each in problems] == [
        {"alg": "GRU", "a": "1"},
        {"alg": "GRU", "a": "2"},
        {},
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("oc5ic3mb7", (7, 3, 5)),
        ("ic3oc5", (2, 3, 5)),
        ("ic3ih7oc5", (2, 3 * 49, 5)),
        ("ic3ih7iw2oc5", (2, 3 * 14, 5)),
        ("ic3iw7oc5", (2, 3 * 7, 5)),
        ("ic3id2oc5", (2, 3 * 8, 5)),
    ],
)
def test_linear_sizes(text, expected):
    assert linear_sizes(parse_one(text)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mb1ic2oc", "given:1: cannot read 'oc'"),
        ("mb1ic2.5oc3", "cannot read '.5oc3'"),
        ('ic2oc3n"open', "cannot read"),
        ("mb1ic2oc3mb4", "'mb' is given twice"),
        ("mb1ic2", "lacks the key 'oc'"),
        ("ic2oc3kh3", "unknown key 'kh'"),
        ("mb0ic2oc3", "mb is 0; expected 1 or more"),
        ("ic99999999oc99999999", r"over 2\^30 elements"),
        ("# only a comment", "no problem"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(text, cause):
    with pytest.raises(WorkloadError, match=cause):
        linear_sizes(parse_one(text))


def test_a_matmul_is_two_shapes_whose_leading_sizes_broadcast():
    problem = parse_one('4x1x5x6:1x3x6x7_n"scores*2"')
    assert (problem.shape, problem.name, problem.count) == ("4x1x5x6:1x3x6x7", "scores", 2)
    assert matmul_shape(problem) == (4, 3, 5, 7)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2x3:4x5", "do not match"),
        ("2x2x3:3x3x5", "do not match"),
        ("2x2x3:3x5", "as many sizes on each side"),
        ("0x3:3x5", "a size is 0"),
        ("2x3:3x5ic2", "cannot read 'ic2'"),
    ],
)
def test_a_bad_matmul_is_refused_with_its_cause(text, cause):
    with pytest.raises(WorkloadError, match=cause):
        matmul_shape(parse_one(text))


@pytest.mark.parametrize("path", sorted(WORKLOADS.glob("*.txt")), ids=lambda path: path.name)
def test_every_line_of_the_workloads_is_read(path):
    lines = [line for line in path.read_text().splitlines() if line[:1].isalnum()]
    assert [each.shape for each in benchdnn.read_file(path)] == [
        line.partition('n"')[0] for line in lines
    ]


def test_group_filter_and_own_problems():
    def names(group, **choices):
        session = Session(Rivals({}, {}), [1], 0, **choices)
        return [problem.name for problem in session.problems("linear", group)]

    assert names("few", filters=["bert"]) == ["few:bert_pooler", "few:bert_query"]
    assert names("", filters=["ic4096", "square"]) == ["few:7b_decode", "many:square"]
    assert names("many", own_problems=[parse_one("ic2oc3nmine")]) == ["mine"]


@pytest.mark.parametrize("operator", ["linear", "matmul", "rnn", "conv"])
def test_random_shapes_are_many_distinct_and_the_same_each_time(operator):
    problems = random_shapes.problems(operator)
    assert len({(each.shape, each.options.get("alg")) for each in problems}) == 200
    assert {each.operator for each in problems} == {operator}
    assert problems == random_shapes.problems(operator)
