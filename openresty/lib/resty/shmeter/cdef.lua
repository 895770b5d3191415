-- Generated from the Rust source by tests/header.rs. Do not edit.

return { abi_version = 1, declarations = [[
typedef enum ShmeterKind {
  SHMETER_KIND_COUNTER,
  SHMETER_KIND_GAUGE,
  SHMETER_KIND_HISTOGRAM,
} ShmeterKind;

typedef enum ShmeterScrapeStatus {
  SHMETER_SCRAPE_STATUS_MORE,
  SHMETER_SCRAPE_STATUS_PAUSE,
  SHMETER_SCRAPE_STATUS_DONE,
  SHMETER_SCRAPE_STATUS_FAILED,
} ShmeterScrapeStatus;

typedef enum ShmeterReclaimStatus {
  SHMETER_RECLAIM_STATUS_MORE,
  SHMETER_RECLAIM_STATUS_WAITING,
  SHMETER_RECLAIM_STATUS_DONE,
  SHMETER_RECLAIM_STATUS_FAILED,
} ShmeterReclaimStatus;

typedef struct ShmeterFlow ShmeterFlow;

typedef struct ShmeterMetric ShmeterMetric;

typedef struct ShmeterQuota ShmeterQuota;

typedef struct ShmeterScrape ShmeterScrape;

typedef struct ShmeterTraffic ShmeterTraffic;

typedef struct ShmeterZone ShmeterZone;

typedef struct ShmeterText {
  const char *data;
  size_t length;
} ShmeterText;

typedef struct ShmeterLogLine {
  struct ShmeterText text;
  bool is_trouble;
} ShmeterLogLine;

typedef struct ShmeterBucket {
  double bound;
  struct ShmeterText label;
} ShmeterBucket;

typedef struct ShmeterSpec {
  enum ShmeterKind kind;
  struct ShmeterText name;
  struct ShmeterText help;
  const struct ShmeterText *labels;
  size_t label_count;
  const struct ShmeterText *kept_labels;
  size_t kept_label_count;
  const struct ShmeterBucket *buckets;
  size_t bucket_count;
  uint64_t expire_milliseconds;
  uint64_t flush_milliseconds;
  uint32_t max_series;
  bool is_lazy;
} ShmeterSpec;

typedef struct ShmeterRequest {
  struct ShmeterText host;
  struct ShmeterText route;
  struct ShmeterText method;
  struct ShmeterText status;
} ShmeterRequest;

typedef struct ShmeterAttempts {
  struct ShmeterText upstream;
  struct ShmeterText addresses;
  struct ShmeterText statuses;
  struct ShmeterText header_times;
  struct ShmeterText response_times;
} ShmeterAttempts;

typedef struct ShmeterAccount {
  struct ShmeterText tenant;
  struct ShmeterText resource;
} ShmeterAccount;

typedef struct ShmeterAllowance {
  bool is_allowed;
  double remaining;
  double seconds_left;
  double period_seconds;
} ShmeterAllowance;

uint32_t shmeter_abi_version(void);

struct ShmeterText shmeter_last_error(void);

struct ShmeterLogLine shmeter_next_log_line(void);

bool shmeter_spec_check(const struct ShmeterSpec *spec);

struct ShmeterMetric *shmeter_metric_declare(const struct ShmeterZone *zone,
                                             const struct ShmeterSpec *spec,
                                             const struct ShmeterMetric *error_total);

void shmeter_metric_free(struct ShmeterMetric *metric);

void shmeter_metric_add(const struct ShmeterMetric *metric,
                        const struct ShmeterText *values,
                        size_t count,
                        double amount);

void shmeter_metric_set(const struct ShmeterMetric *metric,
                        const struct ShmeterText *values,
                        size_t count,
                        double value);

void shmeter_metric_observe(const struct ShmeterMetric *metric,
                            const struct ShmeterText *values,
                            size_t count,
                            double value);

void shmeter_metric_delete(const struct ShmeterMetric *metric,
                           const struct ShmeterText *values,
                           size_t count);

void shmeter_metric_reset(const struct ShmeterMetric *metric);

struct ShmeterScrape *shmeter_scrape_new(const struct ShmeterZone *zone);

enum ShmeterScrapeStatus shmeter_scrape_next(struct ShmeterScrape *scrape, struct ShmeterText *part);

void shmeter_scrape_free(struct ShmeterScrape *scrape);

struct ShmeterTraffic *shmeter_traffic_declare(const struct ShmeterZone *zone);

bool shmeter_traffic_refresh(struct ShmeterTraffic *traffic);

void shmeter_traffic_free(struct ShmeterTraffic *traffic);

void shmeter_traffic_record_request(const struct ShmeterTraffic *traffic,
                                    const struct ShmeterRequest *request,
                                    double seconds,
                                    uint64_t bytes_received,
                                    uint64_t bytes_sent);

void shmeter_traffic_record_attempts(const struct ShmeterTraffic *traffic,
                                     const struct ShmeterAttempts *attempts);

bool shmeter_flow_check_name(struct ShmeterText name);

struct ShmeterFlow *shmeter_flow_open(const struct ShmeterZone *zone, struct ShmeterText name);

bool shmeter_flow_refresh(struct ShmeterFlow *flow);

void shmeter_flow_free(struct ShmeterFlow *flow);

void shmeter_flow_add(const struct ShmeterFlow *flow, const struct ShmeterAccount *account, double amount);

bool shmeter_quota_check_name(struct ShmeterText name);

struct ShmeterQuota *shmeter_quota_open(const struct ShmeterZone *zone, struct ShmeterText name);

bool shmeter_quota_refresh(struct ShmeterQuota *quota);

void shmeter_quota_free(struct ShmeterQuota *quota);

bool shmeter_quota_check(struct ShmeterQuota *quota,
                         const struct ShmeterAccount *account,
                         double limit,
                         struct ShmeterAllowance *result);

bool shmeter_quota_consume(struct ShmeterQuota *quota,
                           const struct ShmeterAccount *account,
                           double limit,
                           struct ShmeterAllowance *result);

uint32_t shmeter_user_id(void);

struct ShmeterText shmeter_default_zone_path(struct ShmeterText prefix, struct ShmeterText dict_name);

struct ShmeterZone *shmeter_zone_open(struct ShmeterText path, uint64_t size, uint32_t owner);

void shmeter_zone_free(struct ShmeterZone *zone);

uint64_t shmeter_zone_size(const struct ShmeterZone *zone);

bool shmeter_zone_settle_declarations(struct ShmeterZone *zone);

enum ShmeterReclaimStatus shmeter_zone_reclaim_step(struct ShmeterZone *zone);

void shmeter_zone_stop_reclaiming(struct ShmeterZone *zone);
]] }
