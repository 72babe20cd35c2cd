import numpy as np
import pytest
from scipy.io import savemat

from hil import InputError
from hil.commissioning.identification.files import read_recording

COUNT = 150
TIME = np.arange(COUNT) / 100
TORQUE, ANGLE = (np.random.default_rng(0).normal(size=(2, COUNT)) * [[2], [900]]).round(4)
HEADER = "time_s,torque,angle"
ROWS = [f"{t:.2f},{u:.4f},{y:.4f}" for t, u, y in zip(TIME, TORQUE, ANGLE, strict=True)]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
BODY = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
GROUPED = "\n".join(f"{u:.4f}\t{y:,.4f}" for u, y in zip(TORQUE, ANGLE, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("torque", "angle"), period_s=0.01, name="log.csv", **options):
        path = tmp_path / name
        if isinstance(content, dict):
            savemat(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recording(path, columns[:1], columns[1:], period_s, **options)

    return read


def assert_is_the_data(recording):
    inputs, outputs = recording.joined()
    assert (inputs.tolist(), outputs.tolist()) == ([TORQUE.tolist()], [ANGLE.tolist()])


def with_row(index, row):
    return "\n".join([HEADER, *ROWS[:index], row, *ROWS[index + 1 :]])


SAVED = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "quoted decimal commas": "\n".join(f'"{x}"'.replace(";", '","') for x in GERMAN.split()),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "spaces and decimal commas": GERMAN.replace(";", "  "),
    "all at once": "\ufeffsep=;\r\nRig 2, 3.5 V;;\r\n;;\r\n"
    + GERMAN.upper().replace("\n", "\r\n\r\n"),
    "settings above": "Rate,100\nGain,2.5,dB\n\n" + CLEAN,
    "a row of units": f"{HEADER}\ns,Nm,deg\n{BODY}",
    "units in the names": f"Time (s), Torque [N m], Angle (\xb0)\n{BODY}".encode("cp1252"),
    "lined up with spaces": "Time (s) Torque (Nm) Angle\n" + BODY.replace(",", "    "),
    "numpy.savetxt": "# time_s torque angle\n" + BODY.replace(",", " "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "comments and a footer": with_row(9, f"# pause\n{ROWS[9]}") + "\nTotal,3,4\nend of log\n",
    "last line cut short": CLEAN + "1.50,0.3",
    "a note on one row": with_row(9, ROWS[9] + ",bumped it"),
    "thousands": "torque\tangle\n" + GROUPED,
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "time of day": "\n".join([HEADER, *(f"2024-05-01 12:00:0{row}" for row in ROWS)]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_numbers(read, name):
    assert_is_the_data(read(SAVED[name]))


@pytest.mark.parametrize("text", [CLEAN, BODY, "Title\n\n" + BODY.replace(",", "\t")])
def test_columns_go_by_number_too(read, text):
    assert_is_the_data(read(text, ("2", 3)))


@pytest.mark.parametrize(
    ("variables", "columns"),
    [
        ({"torque": TORQUE, "angle": ANGLE[:, None], "Ts": 0.01}, ("Torque", "angle")),
        ({"log": {"u": TORQUE, "y": ANGLE}}, ("log.u", "y")),
        ({"data": np.c_[TIME, TORQUE, ANGLE]}, (2, "data.3")),
        ({"data": np.array([TIME, TORQUE, ANGLE])}, (2, 3)),
    ],
)
def test_mat_files(read, variables, columns):
    assert_is_the_data(read(variables, columns, name="log.mat"))


def test_the_period_comes_from_the_time_column_and_its_unit(read):
    assert read(CLEAN, period_s=None).period_s == 0.01
    assert read(CLEAN.replace("time_s", "Time [ms]"), period_s=None).period_s == 1e-5


def test_rough_time_stamps_can_be_ignored(read):
    assert_is_the_data(read(with_row(9, "0.08" + ROWS[9][4:]), time="none"))


def test_a_comma_that_may_mark_thousands_needs_an_option(read):
    text = "u;y\n" + "".join(f"{1 + k % 9},{k:03};{2 + k % 7},{k:03}\n" for k in range(COUNT))
    with pytest.raises(InputError, match=r"line 2: 1,000 in u is ambiguous.*--decimal"):
        read(text, "uy")
    assert read(text, "uy", decimal=",").joined()[0][0, 1] == 2.001
    assert read(text, "uy", decimal=".").joined()[0][0, 1] == 2001


REFUSED = {
    "line 11: missing value in angle, as the cell is empty": with_row(9, "0.09,1.0,"),
    "line 2: missing value in torque, as 'NaN'": with_row(0, "0.00,NaN,1.0"),
    "line 11: missing value in torque, as '#N/A'": with_row(9, "0.09,#N/A,1.0"),
    "line 11: missing value in time_s, as '#DIV/0!'": with_row(9, "#DIV/0!,1.0,1.0"),
    "line 11 has 2 values, not 3": with_row(9, "0.09,1.0"),
    "line 11 has 4 values, not 3": with_row(9, "0.09,1,5,1.0"),
    "uneven sampling: at line 12, time_s steps by 0.02": with_row(9, ""),
    "both delimiter and decimal mark": CLEAN.replace(".", ","),
    "no column 'angle'; time_s, torque, speed": CLEAN.replace("angle", "speed"),
    "columns 1 and 3 are all called 'angle'": CLEAN.replace("time_s", "angle"),
    "steps by 1e-05, but the period given is 0.01": CLEAN.replace("time_s", "time_ms"),
    "not UTF-8": CLEAN.encode("utf-16"),
    "no table": HEADER,
    "a line is over": "1," * 20_000,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_gets_its_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


def test_a_gap_is_seen_in_a_first_column_with_no_name(read):
    with pytest.raises(InputError, match="uneven sampling"):
        read("\n".join(ROWS[:70] + ROWS[75:]), (2, 3))


def test_a_bad_mat_file_gets_its_cause(read):
    with pytest.raises(InputError, match=r"not a readable \.mat"):
        read(CLEAN, name="log.mat")
    with pytest.raises(InputError, match="torque has 150, angle has 149"):
        read({"torque": TORQUE, "angle": ANGLE[1:]}, name="log.mat")
