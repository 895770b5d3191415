// Generated from the Rust source by tests/header.rs. Do not edit.

#ifndef SHMETER_H
#define SHMETER_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

// The type of a metric.
typedef enum ShmeterKind {
  // A total that only goes up.
  SHMETER_KIND_COUNTER,
  // A value that can be set, raised and lowered.
  SHMETER_KIND_GAUGE,
  // Observations that are counted in buckets.
  SHMETER_KIND_HISTOGRAM,
} ShmeterKind;

// What the caller should do once it has dealt with a part of a scrape.
typedef enum ShmeterScrapeStatus {
  // Ask for the next part.
  SHMETER_SCRAPE_STATUS_MORE,
  // Let other requests run, and then ask for the next part.
  SHMETER_SCRAPE_STATUS_PAUSE,
  // Free the scrape, which is complete.
  SHMETER_SCRAPE_STATUS_DONE,
  // Free the scrape, which has failed.
  SHMETER_SCRAPE_STATUS_FAILED,
} ShmeterScrapeStatus;

// How far a pass of reclaim has come.
typedef enum ShmeterReclaimStatus {
  // The pass has more work.
  SHMETER_RECLAIM_STATUS_MORE,
  // The pass waits for another process to finish a write.
  SHMETER_RECLAIM_STATUS_WAITING,
  // The pass has ended, or another process reclaims the zone.
  SHMETER_RECLAIM_STATUS_DONE,
  // The step has failed.
  SHMETER_RECLAIM_STATUS_FAILED,
} ShmeterReclaimStatus;

// A flow in a zone.
typedef struct ShmeterFlow ShmeterFlow;

// A declared metric.
typedef struct ShmeterMetric ShmeterMetric;

// A quota, which need not be in the zone yet.
typedef struct ShmeterQuota ShmeterQuota;

// A scrape in progress.
typedef struct ShmeterScrape ShmeterScrape;

// The built-in metrics about traffic, declared in a zone.
typedef struct ShmeterTraffic ShmeterTraffic;

// An open zone.
typedef struct ShmeterZone ShmeterZone;

// Borrowed bytes, which need not be UTF-8 and have no NUL at their end.
//
// A text that is passed to a function must stay valid until the function returns. A text that a function
// returns is valid until the next call of any function, unless the function says otherwise.
typedef struct ShmeterText {
  // The first byte. It may be null if `length` is 0.
  const char *data;
  size_t length;
} ShmeterText;

// One line for the error log.
typedef struct ShmeterLogLine {
  // The message, which is empty if no line is waiting.
  struct ShmeterText text;
  // Whether the line reports trouble, and not just an event.
  bool is_trouble;
} ShmeterLogLine;

// One bucket of a histogram.
typedef struct ShmeterBucket {
  // The upper bound.
  double bound;
  // How the bound is spelled in the `le` label.
  struct ShmeterText label;
} ShmeterBucket;

// What a metric is declared with. A field that is zero or empty gives no limit, or leaves its feature off.
typedef struct ShmeterSpec {
  enum ShmeterKind kind;
  struct ShmeterText name;
  struct ShmeterText help;
  const struct ShmeterText *labels;
  size_t label_count;
  // The labels that overflow series keep.
  const struct ShmeterText *kept_labels;
  size_t kept_label_count;
  // A histogram's buckets in ascending order, or none for the default buckets.
  const struct ShmeterBucket *buckets;
  size_t bucket_count;
  // How long a series lasts without a write.
  uint64_t expire_milliseconds;
  // The length of the metric's windows in the store.
  uint64_t flush_milliseconds;
  uint32_t max_series;
  // Whether a metric without labels is left out of scrapes until it is written.
  bool is_lazy;
} ShmeterSpec;

// The label values of a request that has ended.
typedef struct ShmeterRequest {
  struct ShmeterText host;
  struct ShmeterText route;
  struct ShmeterText method;
  struct ShmeterText status;
} ShmeterRequest;

// What nginx knows of a request's attempts at upstream servers.
typedef struct ShmeterAttempts {
  // The name of the request's last upstream, which is empty if it is not known.
  struct ShmeterText upstream;
  // `$upstream_addr`
  struct ShmeterText addresses;
  // `$upstream_status`
  struct ShmeterText statuses;
  // `$upstream_header_time`
  struct ShmeterText header_times;
  // `$upstream_response_time`
  struct ShmeterText response_times;
} ShmeterAttempts;

// Whose usage a call is about.
typedef struct ShmeterAccount {
  struct ShmeterText tenant;
  struct ShmeterText resource;
} ShmeterAccount;

// Where a tenant stands under a quota.
typedef struct ShmeterAllowance {
  bool is_allowed;
  // What is left of the limit, which is infinite if there is no limit.
  double remaining;
  // The time until the quota's day or month ends.
  double seconds_left;
  // The length of that day or month.
  double period_seconds;
} ShmeterAllowance;

// Returns the version of the ABI, so that the Lua module can refuse a library that it was not written for.
uint32_t shmeter_abi_version(void);

// Returns the cause of this thread's latest failure.
struct ShmeterText shmeter_last_error(void);

// Removes the oldest log line that is waiting, and returns it.
struct ShmeterLogLine shmeter_next_log_line(void);

// Returns whether `spec` is valid by itself. This needs no zone.
bool shmeter_spec_check(const struct ShmeterSpec *spec);

// Declares a metric in `zone`. Returns null on failure.
//
// `error_total` may be null. Otherwise it is a counter without labels, which counts each write to the new metric
// that cannot be made as asked.
struct ShmeterMetric *shmeter_metric_declare(const struct ShmeterZone *zone,
                                             const struct ShmeterSpec *spec,
                                             const struct ShmeterMetric *error_total);

// Frees the handle of a metric. The metric stays in the zone.
void shmeter_metric_free(struct ShmeterMetric *metric);

// Adds `amount` to a series of a counter or a gauge.
//
// # Safety
//
// `values` must point to `count` label values.
void shmeter_metric_add(const struct ShmeterMetric *metric,
                        const struct ShmeterText *values,
                        size_t count,
                        double amount);

// Sets a series of a gauge to `value`.
//
// # Safety
//
// `values` must point to `count` label values.
void shmeter_metric_set(const struct ShmeterMetric *metric,
                        const struct ShmeterText *values,
                        size_t count,
                        double value);

// Records `value` in a series of a histogram.
//
// # Safety
//
// `values` must point to `count` label values.
void shmeter_metric_observe(const struct ShmeterMetric *metric,
                            const struct ShmeterText *values,
                            size_t count,
                            double value);

// Removes one series of a metric.
//
// # Safety
//
// `values` must point to `count` label values.
void shmeter_metric_delete(const struct ShmeterMetric *metric,
                           const struct ShmeterText *values,
                           size_t count);

// Removes every series of a metric. This walks the whole zone.
void shmeter_metric_reset(const struct ShmeterMetric *metric);

// Starts a scrape of all the metrics in `zone`. Returns null on failure.
struct ShmeterScrape *shmeter_scrape_new(const struct ShmeterZone *zone);

// Renders the next part of a scrape, and points `part` at it. A part consists of whole lines, and may be empty.
// It is valid until the scrape is used again or freed.
enum ShmeterScrapeStatus shmeter_scrape_next(struct ShmeterScrape *scrape,
                                             struct ShmeterText *part);

// Frees a scrape, whether or not it is complete.
void shmeter_scrape_free(struct ShmeterScrape *scrape);

// Declares the built-in metrics about traffic in `zone`. Returns null on failure.
struct ShmeterTraffic *shmeter_traffic_declare(const struct ShmeterZone *zone);

// Declares the metrics again if another process has changed their buckets. Returns `false` on failure.
bool shmeter_traffic_refresh(struct ShmeterTraffic *traffic);

// Frees the handle of the metrics, which stay in the zone.
void shmeter_traffic_free(struct ShmeterTraffic *traffic);

// Records a request that has ended.
void shmeter_traffic_record_request(const struct ShmeterTraffic *traffic,
                                    const struct ShmeterRequest *request,
                                    double seconds,
                                    uint64_t bytes_received,
                                    uint64_t bytes_sent);

// Records a request's attempts at upstream servers.
void shmeter_traffic_record_attempts(const struct ShmeterTraffic *traffic,
                                     const struct ShmeterAttempts *attempts);

// Returns whether `name` may be the name of a flow. This needs no zone.
bool shmeter_flow_check_name(struct ShmeterText name);

// Opens the flow called `name`. Returns null on failure.
//
// If the zone does not have the flow, this declares it, so that usage waits in the zone until `shmeter` starts.
struct ShmeterFlow *shmeter_flow_open(const struct ShmeterZone *zone,
                                      struct ShmeterText name);

// Has a flow count towards the quotas that the zone now has on it. Returns `false` on failure.
bool shmeter_flow_refresh(struct ShmeterFlow *flow);

// Frees the handle of a flow. The flow stays in the zone.
void shmeter_flow_free(struct ShmeterFlow *flow);

// Adds `amount`, which is a whole number, to what `account` has used today.
void shmeter_flow_add(const struct ShmeterFlow *flow, const struct ShmeterAccount *account, double amount);

// Returns whether `name` may be the name of a quota. This needs no zone.
bool shmeter_quota_check_name(struct ShmeterText name);

// Opens the quota called `name`, whether or not the zone has it yet. Returns null on failure.
struct ShmeterQuota *shmeter_quota_open(const struct ShmeterZone *zone, struct ShmeterText name);

// Looks a quota up again, in case its flow or its period has changed. Returns `false` on failure.
bool shmeter_quota_refresh(struct ShmeterQuota *quota);

// Frees the handle of a quota.
void shmeter_quota_free(struct ShmeterQuota *quota);

// Sets `result` to whether the tenant of `account` has used less than `limit`, which may be infinite. This uses
// nothing up. Returns `false` on failure.
bool shmeter_quota_check(struct ShmeterQuota *quota,
                         const struct ShmeterAccount *account,
                         double limit,
                         struct ShmeterAllowance *result);

// Like `shmeter_quota_check`, but also adds 1 to the quota's flow if the tenant is allowed. However many workers
// race, exactly `limit` calls in a period are allowed.
bool shmeter_quota_consume(struct ShmeterQuota *quota,
                           const struct ShmeterAccount *account,
                           double limit,
                           struct ShmeterAllowance *result);

// Returns the effective user id of this process.
uint32_t shmeter_user_id(void);

// Returns the default path of the zone for nginx's `prefix` and the name of a shared dict.
struct ShmeterText shmeter_default_zone_path(struct ShmeterText prefix, struct ShmeterText dict_name);

// Opens the zone at `path`, or creates it with `size` bytes. A zone that is in use keeps its size. Returns null
// on failure.
//
// `owner` is the id of the user that the zone is private to. Only root may name a user other than itself.
struct ShmeterZone *shmeter_zone_open(struct ShmeterText path,
                                      uint64_t size,
                                      uint32_t owner);

// Closes a zone. The zone stays mapped until its metrics and scrapes have been freed too.
void shmeter_zone_free(struct ShmeterZone *zone);

// Returns the size of a zone in bytes.
uint64_t shmeter_zone_size(const struct ShmeterZone *zone);

// Removes what is left of metrics that this process has declared differently from processes that have exited.
// Returns `false` on failure.
bool shmeter_zone_settle_declarations(struct ShmeterZone *zone);

// Frees expired and deleted series for a fraction of a millisecond, unless another process does that work.
enum ShmeterReclaimStatus shmeter_zone_reclaim_step(struct ShmeterZone *zone);

// Lets another process reclaim the zone.
void shmeter_zone_stop_reclaiming(struct ShmeterZone *zone);

#endif  /* SHMETER_H */
