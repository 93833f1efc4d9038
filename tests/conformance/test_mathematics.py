"""Mathematics that both frontends take from ir/ops, on tensors that stay inside the model."""

import pytest

import crossfx
from tests.support.oracle import assert_faithful, assert_matches_eager, assert_runs_like, runner


def parts(z):
    real, imag = z.real, z.imag
    return (real(), imag()) if callable(real) else (real, imag)


def as_complex(kit, x):
    return kit.lib.view_as_complex(x) if kit.name == "torch" else kit.lib.as_complex(x)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_fourier_transforms(kit, norm):
    fft = kit.lib.fft

    def model(x):
        z = fft.rfft(x, norm=norm)
        spectra = z, fft.ifft2(z, norm=norm), fft.fft(x, 9, 0, norm), fft.ihfft(x, norm=norm)
        signals = fft.irfft(z, 7, norm=norm), fft.irfft2(z, norm=norm), fft.hfft(z, 8, norm=norm)
        return [*map(parts, spectra)], signals

    assert_faithful(model, kit.randn(4, 6))


def test_a_transform_along_a_size_that_varies(kit):
    def model(x):
        return kit.lib.fft.irfft(kit.lib.fft.rfft(x) * 2).abs()

    run = runner(crossfx.trace(model, kit.randn(2, 6), dynamic={0: {1: "n"}}))
    for length in (4, 11):
        assert_runs_like(run, model, kit.randn(2, length))


def test_complex_arithmetic(kit):
    def model(x, y):
        z, w = as_complex(kit, x), kit.lib.polar(y.abs(), y)
        results = [z + w, z - y, z * w, z / w, 2 * z, z * 1j, 1 / z, -z, z.conj() * w, z.exp()]
        results += [z @ kit.permute(w, 1, 0), z.sum(0), z.mean(), kit.concat([z, w], 1)[1:, ::2]]
        results += [kit.lib.einsum("ij,kj->ik", z, w), z.reshape([4, 3]), kit.lib.complex(y, y + 1)]
        return [*map(parts, results)], z.abs(), kit.lib.angle(z)

    assert_faithful(model, kit.randn(3, 4, 2), kit.randn(3, 4))


def test_a_fourier_layer_writes_into_its_spectrum(kit):
    weight = as_complex(kit, kit.randn(3, 2))

    def model(x):
        spectrum = kit.lib.fft.rfft(x)
        kept = kit.lib.zeros_like(spectrum)
        kept[:, :3] = spectrum[:, :3] * weight
        return kit.lib.fft.irfft(kept)

    assert_matches_eager(model, kit.randn(2, 12))


def test_a_complex_result_is_refused(kit):
    with pytest.raises(crossfx.CrossfxError, match=r"(?s)a complex result.*real"):
        _ = crossfx.trace(lambda x: kit.lib.fft.fft(x)[1:], kit.randn(4)).canonical


def test_linear_systems(kit):
    linalg = kit.lib.linalg

    def model(a, b):
        a = a @ kit.permute(a, 0, 2, 1) + kit.lib.eye(3)
        return linalg.inv(a), linalg.solve(a, b), linalg.det(a), linalg.cholesky(a)

    assert_matches_eager(model, kit.randn(2, 3, 3), kit.randn(2, 3, 4))


def test_a_singular_matrix_raises_when_it_is_met(kit):
    run = runner(crossfx.trace(kit.lib.linalg.inv, kit.randn(3, 3)), "reference")
    with pytest.raises(crossfx.CrossfxError, match="singular"):
        run(kit.ones(3, 3))


def stft(kit, x, window, **options):
    if kit.name == "torch":
        return kit.lib.stft(x, 16, 4, len(window), window, return_complex=True, **options)
    return kit.lib.signal.stft(x, 16, 4, len(window), window, **options)


@pytest.mark.parametrize("options", [{}, {"center": False, "normalized": True, "onesided": False}])
def test_a_short_time_transform_at_any_length(kit, options):
    window = kit.randn(12)

    def model(x):
        return parts(stft(kit, x, window, **options))

    run = runner(crossfx.trace(model, kit.randn(2, 40), dynamic={0: {0: "batch", 1: "n"}}))
    for shape in (1, 17), (3, 61):
        assert_runs_like(run, model, kit.randn(*shape))


def test_a_short_time_transform_and_back(kit):
    istft = kit.lib.istft if kit.name == "torch" else kit.lib.signal.istft

    def model(x):
        window = kit.lib.linspace(0.5, 1, 16)
        return istft(stft(kit, x, window) * 1j, 16, 4, window=window)

    assert_matches_eager(model, kit.randn(2, 40), route="reference")
