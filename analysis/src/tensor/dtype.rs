//! The types of a tensor's elements.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident: $name:literal, $size:literal, $fraction_bits:expr;)*) => {
        /// A type of element that can be read. All are little-endian.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Dtype {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Dtype {
            /// Every type, with the most common first.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in torch, such as `torch.float32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub const fn size(self) -> usize {
                match self { $(Self::$variant => $size,)* }
            }

            const fn fraction_bits(self) -> Option<i32> {
                match self { $(Self::$variant => $fraction_bits,)* }
            }
        }
    };
}

dtypes! {
    F32: "torch.float32", 4, Some(23);
    Bf16: "torch.bfloat16", 2, Some(7);
    F16: "torch.float16", 2, Some(10);
    I64: "torch.int64", 8, None;
    Bool: "torch.bool", 1, None;
    F64: "torch.float64", 8, Some(52);
    I32: "torch.int32", 4, None;
    I16: "torch.int16", 2, None;
    I8: "torch.int8", 1, None;
    U8: "torch.uint8", 1, None;
    U16: "torch.uint16", 2, None;
    U32: "torch.uint32", 4, None;
    U64: "torch.uint64", 8, None;
    F8E4M3Fn: "torch.float8_e4m3fn", 1, Some(3);
    F8E4M3Fnuz: "torch.float8_e4m3fnuz", 1, Some(3);
    F8E5M2: "torch.float8_e5m2", 1, Some(2);
    F8E5M2Fnuz: "torch.float8_e5m2fnuz", 1, Some(2);
    F8E5M3Fnu: "torch.float8_e5m3fnu", 1, Some(3);
    F8E8M0Fnu: "torch.float8_e8m0fnu", 1, Some(0);
    Bcomplex32: "torch.bcomplex32", 4, Some(7);
    Complex32: "torch.complex32", 4, Some(10);
    Complex64: "torch.complex64", 8, Some(23);
    Complex128: "torch.complex128", 16, Some(52);
}

impl Dtype {
    /// The type that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// Whether its arithmetic rounds: true of the real and the complex floating-point types.
    pub const fn is_float(self) -> bool {
        self.fraction_bits().is_some()
    }

    /// The type of each half of a complex element, and `None` for a real one.
    pub const fn complex_part(self) -> Option<Self> {
        match self {
            Self::Bcomplex32 => Some(Self::Bf16),
            Self::Complex32 => Some(Self::F16),
            Self::Complex64 => Some(Self::F32),
            Self::Complex128 => Some(Self::F64),
            _ => None,
        }
    }

    /// The distance from 1 to the next value, and 0 for the exact types.
    pub fn epsilon(self) -> f64 {
        self.fraction_bits().map_or(0.0, |bits| 0.5_f64.powi(bits))
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
