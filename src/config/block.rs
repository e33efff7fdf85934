//! How the blocks of the `policy:` section are declared.

/// Declares a block whose every key is optional and has the given default.
macro_rules! block {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $key:ident: $kind:ty $(= $default:expr)?,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        // The file loader refuses unknown keys. A journal may have those of a newer version.
        #[serde(default)]
        #[schemars(deny_unknown_fields)]
        pub struct $name { $($(#[$about])* pub $key: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: block!(@default $($default)?),)* }
            }
        }
    };
    (@default $default:expr) => { $default };
    (@default) => { Default::default() };
}
