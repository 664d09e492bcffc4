"""What a saved file holds, and how `load` treats a file that is damaged, foreign or untrusted."""

import io
import json
import os
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest
from stored.write_files import read_data

from glmbayes import Beta, Binomial, FormulaError, InputError, StorageError, glm_bayes, load


@pytest.fixture(scope="module")
def fit():
    return glm_bayes("y ~ x + arm", read_data(), draws=20)


@pytest.fixture
def path(fit, tmp_path):
    return fit.save(tmp_path / "model.zip")


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def replace_members(path, changes, compression=zipfile.ZIP_STORED):
    members = read_members(path) | changes
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit_document(path, edit):
    document = json.loads(read_members(path)["fit.json"])
    edit(document)
    replace_members(path, {"fit.json": json.dumps(document)})


def test_the_named_draws_are_readable_without_glmbayes(fit, path):
    members = read_members(path)
    document = json.loads(members["fit.json"], parse_constant=pytest.fail)  # strict JSON
    draws = np.load(io.BytesIO(members["posterior/coefficient_draws.npy"]))
    pd.testing.assert_frame_equal(
        pd.DataFrame(draws, columns=document["model"]["coefficients"]), fit.draws
    )
    assert (document["format"], document["version"]) == ("glmbayes fit", 1)
    assert b"glmbayes." not in members["fit.json"]  # no module paths


def test_a_loaded_fit_saves_the_same_bytes(path, tmp_path):
    assert load(path).save(tmp_path / "again.zip").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("+ external + np.clip(z, 0, limits[0])", {"offset": "array", "var_weights": "weight"}),
        ("+ (1 | site)", {"family": Binomial(prior=Beta("a", 1))}),
        ("", {"cluster": "patient", "sampling_weights": "weight", "family": "binomial"}),
        ("+ strata(patient)", {"family": "binomial"}),
    ],
)
def test_no_value_of_a_row_is_in_the_file(terms, options, tmp_path):
    rng, data = np.random.default_rng(0), read_data()
    sentinels = rng.uniform(1, 2, (8, len(data)))
    external, limits = sentinels[0], [3.0, *sentinels[1]]
    data = data.assign(x=sentinels[2], weight=sentinels[3], a=sentinels[4], unused=sentinels[5])
    data["patient"] = "SENTINEL patient " + data["pair"].astype(str)
    data["y"] = data["event"] if "family" in options else sentinels[6]
    data["rare"] = np.where(data["year"] > 2010, sentinels[7, 0], 0)
    data.index = "SENTINEL row " + data.index.astype(str)
    options = options | ({"offset": sentinels[7]} if "offset" in options else {})
    formula = f"y ~ x + rare {terms.replace('limits[0]', 'min(c(limits))')}"
    fit = glm_bayes(formula, data, draws=20, **options)

    def count_sentinels(content):
        patterns = [b"SENTINEL", *(struct.pack("<d", value) for value in sentinels.flat)]
        patterns += [repr(value).encode()[:12] for value in sentinels.ravel().tolist()]
        return sum(pattern in content for pattern in patterns)

    assert count_sentinels(fit.save(tmp_path / "fit.zip").read_bytes()) == 0
    with_data = fit.save(tmp_path / "fit.zip", include_data=True).read_bytes()
    assert count_sentinels(with_data) > len(data)
    assert struct.pack("<d", sentinels[5, 0]) not in with_data
    assert len(external) < len(limits)  # the formula reads both


def test_the_size_does_not_grow_with_the_rows(tmp_path):
    small, large = (
        glm_bayes("y ~ x + arm", pd.concat([read_data()] * copies), draws=20).save(tmp_path / name)
        for copies, name in [(1, "small.zip"), (100, "large.zip")]
    )
    assert abs(large.stat().st_size - small.stat().st_size) < 100


@pytest.mark.parametrize(
    "term",
    [
        "I(x + open({marker!r}, 'w').write(''))",
        "I(x + exec('open({marker!r}, 1)'))",
        "I(x.to_csv({marker!r}))",
        "I(np.save({marker!r}, x))",
        "I(np.log(x).to_csv({marker!r}))",
        "I(pd.DataFrame(x).to_csv({marker!r}))",
        "I(x.__class__)",
        "I(getattr(x, 'to_csv')({marker!r}))",
        "I(I(np).save({marker!r}, x))",
        "I(np.log.outer(x))",
        "C(x, contr.sum.func)",
        "scale(x, _state=1)",
        "I(c(*x))",
        "I(x[I])",
        "s(x, k=open({marker!r}, 'w'))",
        "(1 | I(site.to_csv({marker!r})))",
        "offset(x.to_csv({marker!r}))",
        "strata(x.to_csv({marker!r}))",
    ],
)
@pytest.mark.parametrize("name", ["formula", "dispersion_formula"])
def test_a_formula_outside_the_allow_list_is_refused(term, name, path, tmp_path):
    marker = tmp_path / "marker.npy"
    term = term.format(marker=str(marker)).replace(f"'open('{marker}', 1)'", "'1'")

    def edit(document):
        document["call"][name] = f"{'y ' * (name == 'formula')}~ x + arm + {term}"
        document["statistics"]["columns"].append("site")

    edit_document(path, edit)
    with pytest.raises(FormulaError, match=r"model\.zip.*not among glmbayes' own functions"):
        load(path, read_data())
    assert not marker.exists()


def test_a_file_cannot_reach_a_name_that_the_caller_did_not_pass(path):
    def edit(document):
        document["call"] |= {"formula": "y ~ eval(x)", "required_names": ["eval"]}

    edit_document(path, edit)
    with pytest.raises(InputError, match="your own eval"):
        load(path)


@pytest.mark.parametrize("name", ["print", "__builtins__"])
def test_a_stored_constant_does_not_allow_the_builtin_of_its_name(name, path):
    def edit(document):
        document["call"] |= {"formula": f"y ~ I(x + {name})", "constants": {name: 1}}

    edit_document(path, edit)
    with pytest.raises(FormulaError, match=f"'{name}', which is not among"):
        load(path)


def test_a_file_constructs_only_families_and_priors(path):
    edit_document(path, lambda d: d["call"].update(family={"type": "require", "arguments": {}}))
    with pytest.raises(StorageError, match="no family or prior 'require'"):
        load(path)


def test_an_array_of_objects_is_not_unpickled(path):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], object))
    replace_members(path, {"posterior/estimate.npy": buffer.getvalue()})
    with pytest.raises(StorageError, match=r"model\.zip.*estimate\.npy.*dtype object"):
        load(path)


def test_a_truncated_file(path):
    content = path.read_bytes()
    for size in [2, 100, len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(StorageError, match=r"model\.zip.*truncated"):
            load(path)


def test_a_changed_byte_is_detected_or_harmless(fit, path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    directory_start = content.index(b"PK\x01\x02")
    for index in [*rng.integers(len(content), size=40), *range(directory_start, len(content), 7)]:
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x81]) + content[index + 1 :])
        try:
            assert load(path).draws.equals(fit.draws)
        except StorageError as error:
            assert "model.zip" in str(error)


@pytest.mark.parametrize("content", [b"", b"x,y\n1,2\n", b"\x80\x05K\x01."])
def test_a_file_that_is_not_a_zip(content, path):
    path.write_bytes(content)
    with pytest.raises(StorageError, match=r"model\.zip.*not a saved fit"):
        load(path)


@pytest.mark.parametrize("member", ["word/document.xml", "fit.json"])
def test_a_foreign_zip(member, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "[1]")
    with pytest.raises(StorageError, match=r"model\.zip.*not a saved fit"):
        load(path)


def test_a_newer_format(path):
    edit_document(path, lambda d: d.update(version=2, written_by="9.0.0", extra={"$new": 1}))
    with pytest.raises(StorageError, match=r"model\.zip.*format 2, from glmbayes 9\.0\.0.*Upgrade"):
        load(path)


def test_a_missing_section(path):
    edit_document(path, lambda document: document.pop("posterior"))
    with pytest.raises(StorageError, match=r"model\.zip.*damaged.*posterior"):
        load(path)


def test_an_oversized_member_is_refused_before_decompression(path, monkeypatch):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("large.npy", b"0", zipfile.ZIP_DEFLATED)
        archive.getinfo("large.npy").file_size = 3_000_000_000
    monkeypatch.setattr(zipfile.ZipFile, "open", pytest.fail)
    with pytest.raises(StorageError, match=r"model\.zip.*too large: 3,000,0"):
        load(path)


def test_an_oversized_array_header(path):
    buffer, header = io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(buffer, header)
    replace_members(path, {"posterior/estimate.npy": buffer.getvalue()})
    with pytest.raises(StorageError, match=r"model\.zip.*declares shape \(1000000000000,\)"):
        load(path)


def test_a_file_that_was_zipped_again_with_compression(fit, path):
    replace_members(path, {}, zipfile.ZIP_DEFLATED)
    assert load(path).draws.equals(fit.draws)


def test_a_failed_write_leaves_the_earlier_file(fit, path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    expected = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"No space left.*model\.zip"):
        fit.save(path, include_data=True)
    assert path.read_bytes() == expected
    assert list(path.parent.iterdir()) == [path]


def test_a_fit_that_cannot_be_stored_leaves_the_earlier_file(path):
    data, expected = read_data(), path.read_bytes()
    data.index = [frozenset([index]) for index in data.index]
    with pytest.raises(InputError, match="cannot hold frozenset"):
        glm_bayes("y ~ x", data, draws=20).save(path, include_data=True)
    assert path.read_bytes() == expected
