//! Chainable setters for options structs.

/// Gives an options struct a chainable setter for each listed field.
///
/// `field: T` sets a plain field, `field: into T` takes `impl Into<T>`, and `field: some T` and
/// `field: some_into T` do the same for an `Option<T>`. `field: each T` adds to a `Vec<T>`.
#[doc(hidden)]
#[macro_export]
macro_rules! setters {
    () => {};
    ($field:ident: each $type:ty $(, $($rest:tt)*)?) => {
        #[doc = concat!("Adds to [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, values: impl IntoIterator<Item = impl Into<$type>>) -> Self {
            self.$field.extend(values.into_iter().map(Into::into));
            self
        }
        $crate::setters!($($($rest)*)?);
    };
    ($field:ident: into $type:ty $(, $($rest:tt)*)?) => {
        $crate::setters!(@one $field, value, impl Into<$type>, value.into());
        $crate::setters!($($($rest)*)?);
    };
    ($field:ident: some_into $type:ty $(, $($rest:tt)*)?) => {
        $crate::setters!(@one $field, value, impl Into<$type>, Some(value.into()));
        $crate::setters!($($($rest)*)?);
    };
    ($field:ident: some $type:ty $(, $($rest:tt)*)?) => {
        $crate::setters!(@one $field, value, $type, Some(value));
        $crate::setters!($($($rest)*)?);
    };
    ($field:ident: $type:ty $(, $($rest:tt)*)?) => {
        $crate::setters!(@one $field, value, $type, value);
        $crate::setters!($($($rest)*)?);
    };
    (@one $field:ident, $name:ident, $type:ty, $value:expr) => {
        #[doc = concat!("Sets [`", stringify!($field), "`](field@Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $field(mut self, $name: $type) -> Self {
            self.$field = $value;
            self
        }
    };
}
