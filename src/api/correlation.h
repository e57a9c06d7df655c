/*-------------------------------------------------------------------------
 *
 * correlation.h
 *	  Calls that name a correlation id.
 *
 *-------------------------------------------------------------------------
 */
#ifndef API_CORRELATION_H
#define API_CORRELATION_H

#include "fmgr.h"
#include "utils/uuid.h"

#include "correlation/call.h"

/* Make this very call in the session of the id that is its argument "n". */
extern Datum forward_call(FunctionCallInfo fcinfo, int n);

/* The same for txn_begin, which opens the id whatever the settings. */
extern Datum forward_begin(FunctionCallInfo fcinfo, int n);

/* Returns the id of the messaging transaction. */
extern pg_uuid_t end_correlation(const char *id, CallKind ending);

/* Raises an error unless it can be an id. */
extern const char *check_correlation_id(const char *id);
extern const char *correlation_id_argument(FunctionCallInfo fcinfo, int n);

#endif /* API_CORRELATION_H */
