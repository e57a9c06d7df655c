/*-------------------------------------------------------------------------
 *
 * sink_ddl.h
 *	  Changing a sink's table as its source has changed.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CONSUMER_SINK_DDL_H
#define CONSUMER_SINK_DDL_H

#include "store/sinks.h"

extern bool sink_lacks_columns(const Sink *sink, const Layout *layout);

/*
 * From the sink's layout to this one.  It may rename the sink's key, in memory.
 * Returns why some column could not be added, or NULL.
 */
extern const char *sink_alter_table(Sink *sink, const Layout *layout);

#endif /* CONSUMER_SINK_DDL_H */
