use super::*;
use crate::tensor::Dtype;

fn tensor(dtype: Dtype, values: &[f64]) -> Tensor {
    let bytes = values.iter().flat_map(|&value| match dtype {
        Dtype::F64 => value.to_le_bytes().to_vec(),
        Dtype::F32 => (value as f32).to_le_bytes().to_vec(),
        Dtype::Bf16 => ((value as f32).to_bits() + 0x8000).to_le_bytes()[2..].to_vec(),
        _ => (value as i64).to_le_bytes().to_vec(),
    });
    Tensor { dtype, shape: vec![values.len()], bytes: bytes.collect() }
}

fn call(input: Tensor, output: Tensor) -> Call {
    let args =
        vec![Argument::Tensor { index: 0, strides: vec![1] }, Argument::Float(f64::NAN.to_bits())];
    let signature =
        Signature { args, inputs: 1, outputs: vec![Some(1), None], ..Signature::default() };
    Call { signature, tensors: vec![input, output] }
}

/// A reference that computes `.1` of the values `.0`.
struct Exact<F>(Vec<f64>, F);

impl<F: Fn(&[f64]) -> Vec<f64>> Rerun for Exact<F> {
    fn outputs(&mut self, nudge: Option<(u32, f64)>) -> Result<Vec<Option<Tensor>>, String> {
        let (nudge, epsilon) = nudge.unwrap_or_default();
        let moved = self.0.iter().zip(1..).map(|(value, at)| {
            let way =
                f64::from(at * (nudge / 2 + 1)).sin() * if nudge % 2 == 0 { 1.0 } else { -1.0 };
            value * (1.0 + epsilon * way)
        });
        Ok(vec![Some(tensor(Dtype::F64, &self.1(&moved.collect::<Vec<_>>()))), None])
    }
}

/// What is wrong with `given`, as the output of an operator that should return `right`.
fn error(dtype: Dtype, given: &[f64], right: &[f64]) -> Option<String> {
    let call = call(tensor(dtype, right), tensor(dtype, given));
    check(&call, &mut Exact(right.to_vec(), <[f64]>::to_vec)).mismatch()?.error.clone()
}

fn waves(count: u32) -> Vec<f64> {
    (1..=count).map(|at| f64::from(at).sin()).collect()
}

#[test]
fn rounding_passes_in_each_type() {
    assert_eq!(error(Dtype::Bf16, &waves(1000), &waves(1000)), None);
    assert_eq!(error(Dtype::F32, &[4096.0 + 2f64.powi(-11)], &[4096.0]), None);
    let odd = [f64::NAN, f64::INFINITY, 1e300, 1e-300, 0.1];
    assert_eq!(error(Dtype::F32, &odd, &odd), None);
}

#[test]
fn wrong_signs_nans_and_shapes_fail() {
    let cases: [(&[f64], &[f64]); 8] = [
        (&[-1e9, -1.0], &[-1e9, 1.0]),
        (&[-0.5, 0.5], &[0.5, -0.5]),
        (&[-0.9; 8], &[0.9; 8]),
        (&[f64::NAN, 1.0], &[f64::NAN, 2.0]),
        (&[f64::NAN], &[1.0]),
        (&[1.0], &[f64::NAN]),
        (&[f64::INFINITY], &[1.0]),
        (&[-3e38, 2.0], &[-3e38, 1.0]),
    ];
    for (given, right) in cases {
        for dtype in [Dtype::F32, Dtype::Bf16] {
            assert!(error(dtype, given, right).is_some(), "{given:?} for {right:?}");
        }
    }
    let six = |shape: [usize; 2]| Tensor { shape: shape.into(), ..tensor(Dtype::F32, &[1.0; 6]) };
    let tolerance = Tolerance::of(&call(six([2, 3]), six([2, 3])), &six([2, 3]));
    assert!(judge(&six([2, 3]), &six([3, 2]), &tolerance, None).error.unwrap().contains("shape"));
}

#[test]
fn a_convolution_that_is_given_a_nan_is_judged_by_its_finite_elements() {
    let fails = |input: f64, given: [f64; 2], right: [f64; 2]| {
        let mut call = call(tensor(Dtype::F32, &[input]), tensor(Dtype::F32, &given));
        call.signature.op = "aten.convolution_backward.default".into();
        check(&call, &mut Exact(right.into(), <[f64]>::to_vec)).mismatch().is_some()
    };
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    assert!(!fails(nan, [5.0, 1.0], [nan, 1.0]));
    assert!(!fails(inf, [nan, 1.0], [inf, 1.0]));
    assert!(fails(nan, [5.0, 2.0], [nan, 1.0]));
    assert!(fails(1.0, [nan, 1.0], [5.0, 1.0]));
}

#[test]
fn a_device_may_treat_a_nan_otherwise_but_may_not_make_one() {
    let report = |device: &str, op: &str, input: f64, given: f64, right: f64| {
        let mut call = call(tensor(Dtype::F32, &[input]), tensor(Dtype::F32, &[given]));
        (call.signature.device, call.signature.op) = (device.into(), format!("aten.{op}.default"));
        check(&call, &mut Exact(vec![right], <[f64]>::to_vec))
    };
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    assert!(matches!(report("cuda", "hardtanh_backward", nan, 0.5, 0.0), Report::Skipped(_)));
    assert!(report("cpu", "hardtanh_backward", nan, 0.5, 0.0).mismatch().is_some());
    assert!(report("cuda", "_softmax", -inf, nan, 0.0).mismatch().is_some());
    assert!(report("cuda", "_fft_r2c", inf, nan, inf).mismatch().is_none());
    assert!(report("cuda", "sqrt", inf, nan, inf).mismatch().is_some());
    assert!(report("cuda", "copy_", nan, 0.5, 0.0).mismatch().is_some());
    assert!(report("cuda", "_fft_r2c", 1.0, nan, 1.0).mismatch().is_some());
}

#[test]
fn an_index_may_be_that_of_any_equal_value() {
    struct Fixed(Vec<Option<Tensor>>);
    impl Rerun for Fixed {
        fn outputs(&mut self, _: Option<(u32, f64)>) -> Result<Vec<Option<Tensor>>, String> {
            Ok(self.0.clone())
        }
    }
    // Each column's greatest value is there twice.
    let input = Tensor { shape: vec![3, 2], ..tensor(Dtype::F32, &[0., -1., -1., 5., -0., 5.]) };
    let is_wrong = |indices: [f64; 4]| {
        let values = tensor(Dtype::F32, &[0.0, 5.0, 0.0, 5.0]);
        let mut call = call(input.clone(), values.clone());
        call.tensors.push(tensor(Dtype::I64, &indices));
        call.signature.args.splice(1.., [Argument::Int(2), Argument::Int(0)]);
        (call.signature.op, call.signature.outputs[1]) = ("aten.topk.default".into(), Some(2));
        let right = vec![Some(values), Some(tensor(Dtype::I64, &[0.0, 1.0, 2.0, 2.0]))];
        check(&call, &mut Fixed(right)).mismatch().is_some()
    };
    assert_eq!([[0., 1., 2., 2.], [2., 2., 0., 1.]].map(is_wrong), [false; 2]);
    let wrong = [[1., 1., 2., 2.], [0., 1., 0., 2.], [3., 1., 2., 2.], [-1., 1., 2., 2.]];
    assert_eq!(wrong.map(is_wrong), [true; 4]);
}

#[test]
fn a_bias_fails_that_no_single_element_shows() {
    let scaled = |factor: f64| waves(1000).iter().map(|value| value * factor).collect::<Vec<_>>();
    for (dtype, factor, way) in
        [(Dtype::F32, 1.0 + 1e-5, "too large"), (Dtype::Bf16, 0.99, "too small")]
    {
        assert!(error(dtype, &scaled(factor), &waves(1000)).unwrap().contains(way), "{dtype}");
    }
    let shifted: Vec<_> = waves(1000).iter().map(|value| value - 0.01).collect();
    assert!(error(Dtype::Bf16, &shifted, &waves(1000)).unwrap().contains("too low"));
}

#[test]
fn a_long_sum_that_cancels_passes_and_one_that_lost_a_term_does_not() {
    let terms: Vec<_> =
        waves(7100).iter().map(|&value| f64::from((value * 100.0) as f32)).collect();
    let verdict = |summed: &[f64]| {
        let sum = summed.iter().fold(0f32, |sum, &term| sum + term as f32);
        let call = call(tensor(Dtype::F32, &terms), tensor(Dtype::F32, &[sum.into()]));
        check(&call, &mut Exact(terms.clone(), |it: &[f64]| vec![it.iter().sum()]))
    };
    assert_eq!(verdict(&terms).mismatch(), None);
    assert!(verdict(&terms[1..]).mismatch().is_some());
}

#[test]
fn integers_must_be_equal_unless_there_is_a_tie() {
    let is_wrong = |values: [f64; 2], chosen: f64| {
        let call = call(tensor(Dtype::F32, &values), tensor(Dtype::I64, &[chosen]));
        let argmax = |it: &[f64]| vec![f64::from(it[1] > it[0])];
        check(&call, &mut Exact(values.into(), argmax)).mismatch().is_some()
    };
    assert_eq!(
        [is_wrong([1.0, 2.0], 1.0), is_wrong([1.0, 2.0], 0.0), is_wrong([2.0, 2.0], 1.0)],
        [false, true, false]
    );
}

#[test]
fn a_call_survives_its_file_and_a_damaged_file_is_refused() {
    let call = call(tensor(Dtype::Bf16, &[1.0, 2.0, 3.0]), tensor(Dtype::I64, &[]));
    let file = call.encode().unwrap();
    assert_eq!(Call::decode(&file), Ok(call));
    assert!((0..file.len()).all(|length| Call::decode(&file[..length]).is_err()));
}
