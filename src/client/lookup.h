/*-------------------------------------------------------------------------
 *
 * lookup.h
 *	  Asking the service about a topic.
 *
 *-------------------------------------------------------------------------
 */
#ifndef CLIENT_LOOKUP_H
#define CLIENT_LOOKUP_H

#include "client/call.h"

/* "done" is given the PARTITIONED_METADATA_RESPONSE. */
extern void lookup_partitions(Call *call, const char *topic, CallStep done);

/* "done" is given the GET_SCHEMA_RESPONSE. */
extern void lookup_schema(Call *call, const char *topic, int64_t version,
						  CallStep done);

/* "done" is given the GET_TOPICS_OF_NAMESPACE_RESPONSE. */
extern void lookup_topics(Call *call, const char *name_space, CallStep done);

/* "done" finds the call on a ready connection to the partition's broker. */
extern void lookup_broker(Call *call, const char *partition, CallStep done);

#endif /* CLIENT_LOOKUP_H */
