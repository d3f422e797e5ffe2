//! The floating-point operations of products, convolutions and attention, from recorded shapes.
//!
//! A multiplication and its addition count as two. Other operators do too few to matter.

use serde_json::Value;

use crate::trace::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formula {
    /// Of the input at this index and the next.
    Product(usize),
    Convolution,
    ConvolutionBackward,
    Attention,
    AttentionBackward,
}

impl Formula {
    pub fn of(operator: &str) -> Option<Self> {
        let name = operator.strip_prefix("aten::")?;
        let is_fused = name.starts_with("_scaled_dot_product_") && !name.contains("math");
        Some(match name {
            "mm" | "bmm" | "_scaled_mm" => Self::Product(0),
            "addmm" | "baddbmm" | "addbmm" | "_addmm_activation" => Self::Product(1),
            "convolution" => Self::Convolution,
            "convolution_backward" => Self::ConvolutionBackward,
            _ if is_fused && name.ends_with("_backward") => Self::AttentionBackward,
            _ if is_fused => Self::Attention,
            _ => return None,
        })
    }

    /// `None` unless `event` has its inputs' shapes.
    pub fn flops(self, event: &Event<'_>) -> Option<f64> {
        let shapes: Vec<Vec<f64>> = event.parsed_arg("Input Dims")?;
        let shape = |index: usize| shapes.get(index).map(Vec::as_slice);
        // Torch writes each scalar argument as text, such as "[2, 2]" or "False".
        let scalars = || event.parsed_arg::<Vec<String>>("Concrete Inputs");
        let parse = |text: &String| serde_json::from_str::<Value>(&text.to_lowercase()).ok();
        let products = match self {
            Self::Product(left) => size(shape(left)?) * shape(left + 1)?.last()?,
            Self::Convolution => {
                let scalars = Vec::from_iter(scalars()?.iter().map(parse));
                let [_, _, _, stride, padding, dilation, transposed, ..] = &scalars[..] else {
                    return None;
                };
                let (input, weight) = (shape(0)?, shape(1)?);
                let places = match transposed.as_ref()?.as_bool()? {
                    true => size(input.get(2..)?),
                    false => output_places(input, weight, [stride, padding, dilation])?,
                };
                input.first()? * places * size(weight)
            }
            Self::ConvolutionBackward => {
                let scalars = scalars()?;
                let is_transposed = parse(scalars.get(7)?)?.as_bool()?;
                let wanted = parse(scalars.last()?)?;
                let gradients = (0..2).filter(|&it| wanted[it] == true).count();
                let places = shape(is_transposed.into())?;
                gradients as f64 * places.first()? * size(places.get(2..)?) * size(shape(2)?)
            }
            // Two products, of which the backward pass repeats one and differentiates both.
            Self::Attention => attention(shapes.get(..3)?, [1.0, 1.0])?,
            Self::AttentionBackward => attention(shapes.get(1..4)?, [3.0, 2.0])?,
        };
        Some(2.0 * products).filter(|it| (0.0..f64::from(f32::MAX)).contains(it))
    }
}

fn size(shape: &[f64]) -> f64 {
    shape.iter().product()
}

fn output_places(input: &[f64], weight: &[f64], settings: [&Option<Value>; 3]) -> Option<f64> {
    let lengths = input.iter().zip(weight).skip(2).enumerate().map(|(axis, (input, kernel))| {
        let [stride, padding, dilation] = settings.map(|list| {
            let list = list.as_ref()?;
            list.get(axis).or(list.get(0))?.as_f64()
        });
        Some(((input + 2.0 * padding? - dilation? * (kernel - 1.0) - 1.0) / stride?).floor() + 1.0)
    });
    lengths.product()
}

/// `times` counts the products that are as wide as a key, and those as wide as a value.
fn attention(shapes: &[Vec<f64>], times: [f64; 2]) -> Option<f64> {
    let [query, key, value] = shapes else { return None };
    let ([rows @ .., key_width], [.., keys, _]) = (&query[..], &key[..]) else { return None };
    Some(size(rows) * keys * (times[0] * key_width + times[1] * value.last()?))
}
