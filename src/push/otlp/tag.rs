//! The numbers of the fields that a request uses, from the `.proto` files of `opentelemetry-proto`.

// `ExportMetricsServiceRequest`, `ResourceMetrics`, `Resource`, `ScopeMetrics` and `InstrumentationScope`.
pub(super) const REQUEST_RESOURCE_METRICS: u32 = 1;
pub(super) const RESOURCE_METRICS_RESOURCE: u32 = 1;
pub(super) const RESOURCE_METRICS_SCOPE_METRICS: u32 = 2;
pub(super) const RESOURCE_ATTRIBUTES: u32 = 1;
pub(super) const SCOPE_METRICS_SCOPE: u32 = 1;
pub(super) const SCOPE_METRICS_METRICS: u32 = 2;
pub(super) const SCOPE_NAME: u32 = 1;
pub(super) const SCOPE_VERSION: u32 = 2;

// `KeyValue` and `AnyValue`.
pub(super) const ATTRIBUTE_KEY: u32 = 1;
pub(super) const ATTRIBUTE_VALUE: u32 = 2;
pub(super) const VALUE_STRING: u32 = 1;

// `Metric`.
pub(super) const METRIC_NAME: u32 = 1;
pub(super) const METRIC_DESCRIPTION: u32 = 2;
pub(super) const METRIC_GAUGE: u32 = 5;
pub(super) const METRIC_SUM: u32 = 7;
pub(super) const METRIC_HISTOGRAM: u32 = 9;
pub(super) const METRIC_EXPONENTIAL_HISTOGRAM: u32 = 10;
pub(super) const METRIC_SUMMARY: u32 = 11;

// `Gauge`, `Sum`, `Histogram`, `ExponentialHistogram` and `Summary`, as far as each has the field.
pub(super) const DATA_POINTS: u32 = 1;
pub(super) const DATA_TEMPORALITY: u32 = 2;
pub(super) const DATA_IS_MONOTONIC: u32 = 3;

// Every kind of data point. A `NumberDataPoint` has no count or sum.
pub(super) const POINT_START_TIME: u32 = 2;
pub(super) const POINT_TIME: u32 = 3;
pub(super) const POINT_COUNT: u32 = 4;
pub(super) const POINT_SUM: u32 = 5;

// `NumberDataPoint`.
pub(super) const NUMBER_VALUE: u32 = 4;
pub(super) const NUMBER_EXEMPLARS: u32 = 5;
pub(super) const NUMBER_ATTRIBUTES: u32 = 7;
pub(super) const NUMBER_FLAGS: u32 = 8;

// `HistogramDataPoint`.
pub(super) const HISTOGRAM_BUCKET_COUNTS: u32 = 6;
pub(super) const HISTOGRAM_BOUNDS: u32 = 7;
pub(super) const HISTOGRAM_EXEMPLARS: u32 = 8;
pub(super) const HISTOGRAM_ATTRIBUTES: u32 = 9;
pub(super) const HISTOGRAM_FLAGS: u32 = 10;

// `ExponentialHistogramDataPoint` and its `Buckets`.
pub(super) const EXPONENTIAL_ATTRIBUTES: u32 = 1;
pub(super) const EXPONENTIAL_SCALE: u32 = 6;
pub(super) const EXPONENTIAL_ZERO_COUNT: u32 = 7;
pub(super) const EXPONENTIAL_POSITIVE: u32 = 8;
pub(super) const EXPONENTIAL_NEGATIVE: u32 = 9;
pub(super) const EXPONENTIAL_FLAGS: u32 = 10;
pub(super) const EXPONENTIAL_EXEMPLARS: u32 = 11;
pub(super) const EXPONENTIAL_ZERO_THRESHOLD: u32 = 14;
pub(super) const BUCKETS_OFFSET: u32 = 1;
pub(super) const BUCKETS_COUNTS: u32 = 2;

// `SummaryDataPoint` and its `ValueAtQuantile`.
pub(super) const SUMMARY_QUANTILES: u32 = 6;
pub(super) const SUMMARY_ATTRIBUTES: u32 = 7;
pub(super) const SUMMARY_FLAGS: u32 = 8;
pub(super) const QUANTILE_QUANTILE: u32 = 1;
pub(super) const QUANTILE_VALUE: u32 = 2;

// `Exemplar`.
pub(super) const EXEMPLAR_TIME: u32 = 2;
pub(super) const EXEMPLAR_VALUE: u32 = 3;
pub(super) const EXEMPLAR_SPAN_ID: u32 = 4;
pub(super) const EXEMPLAR_TRACE_ID: u32 = 5;
pub(super) const EXEMPLAR_ATTRIBUTES: u32 = 7;
