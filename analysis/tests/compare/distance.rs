//! The distance between tensors, against figures worked out by hand.

use dyn_prof_analysis::tensor::distance::Distance;
use dyn_prof_analysis::tensor::{Dtype, Tensor};

fn tensor(values: &[f64]) -> Tensor {
    let bytes = values.iter().flat_map(|it| it.to_le_bytes()).collect();
    Tensor { dtype: Dtype::F64, shape: vec![values.len()], bytes }
}

fn between(a: &[f64], b: &[f64]) -> Distance {
    Distance::between(&tensor(a), &tensor(b)).unwrap()
}

#[test]
fn errors_are_relative_to_the_reference_across_blocks() {
    let it =
        between(&[1000.0, 1000.0, -2.0, 0.0].repeat(700), &[1000.5, 1004.0, -3.0, 0.0].repeat(700));
    assert_eq!((it.max_abs, it.max_rel, it.magnitude), (4.0, 0.5, 1004.0));
    assert_eq!((it.within_1_permille, it.within_5_permille), (0.5, 0.75));
    assert!((it.rms_error - (17.25_f64 / 4.0).sqrt()).abs() < 1e-9);
}

#[test]
fn the_cosine_holds_at_any_scale_and_for_zeros() {
    for scale in [1e-300, 1.0, 1e300] {
        let it = between(&[3.0 * scale, 4.0 * scale], &[4.0 * scale, 3.0 * scale]);
        assert!((it.cosine - 0.96).abs() < 1e-12, "{scale}");
    }
    assert_eq!(
        [between(&[], &[]), between(&[0.0], &[0.0]), between(&[0.0], &[1.0])].map(|it| it.cosine),
        [1.0, 1.0, 0.0]
    );
}

#[test]
fn what_is_not_finite_must_match_and_spoils_no_figure() {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let it = between(&[nan, inf, inf, 1.0, 2.0], &[nan, inf, -inf, nan, 2.0]);
    assert_eq!((it.unmatched, it.within_1_permille, it.max_abs, it.cosine), (2, 0.6, 0.0, 1.0));
}

#[test]
fn a_complex_value_differs_from_its_conjugate_and_from_any_real() {
    let complex = |parts| Tensor { dtype: Dtype::Complex128, shape: vec![1], ..tensor(parts) };
    assert_eq!(
        Distance::between(&complex(&[1.0, 2.0]), &complex(&[1.0, -2.0])).unwrap().max_abs,
        4.0
    );
    assert_eq!(Distance::between(&complex(&[1.0, 0.0]), &tensor(&[1.0])), None);
    assert_eq!(Distance::between(&tensor(&[1.0, 0.0]), &tensor(&[1.0])), None);
}
