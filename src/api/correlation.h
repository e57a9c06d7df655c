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

/* Make this very call in the session of the id that is its argument "n". */
extern Datum forward_call(FunctionCallInfo fcinfo, int n);

#endif /* API_CORRELATION_H */
