//! A compile-time check that a type implements some traits.

/// `implements!(Type: A + B);` compiles only if `Type` implements both `A` and `B`.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        const _: () = {
            const fn require<T: $($bounds)+>() {}
            require::<$type>();
        };
    };
}

pub(crate) use implements;
