//! Declares a section of a request, so that each key is stated once.

/// Makes a struct, its `Default`, and `read_keys`, which fills it from a [`Section`](super::Section).
///
/// A field is `pub key: Type = default, method(reader);`, where `method` is one of the section's.
macro_rules! section {
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[$doc:meta])* pub $key:ident: $type:ty = $default:expr, $method:ident($read:expr);)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$doc])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }

        impl $name {
            fn read_keys(section: &mut Section) -> Result<Self, RequestError> {
                let mut read = Self::default();
                $(section.$method(stringify!($key), &mut read.$key, $read)?;)*
                Ok(read)
            }
        }
    };
}

pub(crate) use section;
