return call('ZCARD', RECORDS) + (state_number('claimed_records') or 0)
