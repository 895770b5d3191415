//! Tests of what requests add up to in the metrics.

mod conditions;
mod declarations;
mod gauges;
mod series;
mod totals;
mod traffic;
mod variables;
