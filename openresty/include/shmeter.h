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

// A declared metric.
typedef struct ShmeterMetric ShmeterMetric;

// A scrape in progress.
typedef struct ShmeterScrape ShmeterScrape;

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
