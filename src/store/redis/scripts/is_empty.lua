return call('EXISTS', WINDOWS, RECORDS, LEVELS, CLAIMS) == 0 and 1 or 0
