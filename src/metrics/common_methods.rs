//! The public methods that are the same on counters, gauges, in-flight gauges, histograms and summaries.
//!
//! A macro defines them, and not a trait, so that users can call them without importing anything.

/// Implements `prefetch`, `delete`, `reset` and `retain` for a type that has a field `family: Family`, which
/// holds all the series of its metric.
macro_rules! impl_common_methods {
    ($metric:ty) => {
        impl $metric {
            /// Starts to load the hash bucket of a series into the CPU's cache, and changes nothing.
            ///
            /// Before several writes in a row, call this with the labels of each write. The writes are then
            /// quicker, because their waits for memory overlap.
            #[inline(always)]
            pub fn prefetch(&self, labels: impl $crate::metrics::labels::Labels) {
                self.family.series.prefetch(labels.values());
            }

            /// Removes a series, and returns whether it existed. The next write creates it again from zero.
            pub fn delete(&self, labels: impl $crate::metrics::labels::Labels) -> bool {
                self.family.delete(labels)
            }

            /// Removes every series of this metric, and returns how many there were. This walks the whole
            /// zone. A metric without labels gets its one series back at once, at zero.
            pub fn reset(&self) -> usize {
                self.family.delete_where(|_series| true)
            }

            /// Removes each series of this metric for whose label values `should_keep` returns `false`, and
            /// returns how many were removed. This walks the whole zone.
            pub fn retain(&self, mut should_keep: impl FnMut(&[String]) -> bool) -> usize {
                self.family.delete_where(|series| {
                    let values: Vec<String> = $crate::metrics::labels::label_values(series).collect();
                    !should_keep(&values)
                })
            }
        }
    };
}

pub(super) use impl_common_methods;
