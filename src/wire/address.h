/*-------------------------------------------------------------------------
 *
 * address.h
 *	  Service URLs and topic names, as people type them.
 *
 * The parsers allocate nothing.  They return NULL on success, or else a
 * constant sentence that says what is wrong, fit for errdetail().
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_ADDRESS_H
#define WIRE_ADDRESS_H

#include "wire/bytes.h"

#define MAX_SERVICE_HOSTS 16
#define HOST_NAME_SIZE 256
#define TOPIC_NAME_SIZE 512
/* Room for a topic's name and "-partition-N". */
#define PARTITION_NAME_SIZE (TOPIC_NAME_SIZE + 24)

typedef struct HostPort
{
	char host[HOST_NAME_SIZE]; /* an IPv6 address has no brackets here */
	uint16_t port;
} HostPort;

typedef struct ServiceUrl
{
	bool tls;
	int n_hosts;
	HostPort hosts[MAX_SERVICE_HOSTS];
} ServiceUrl;

/* pulsar[+ssl]://host[:port][,host[:port]...][/], in any letter case. */
extern const char *parse_service_url(const char *text, ServiceUrl *url);

/* http[s]://host[:port][/path], with no user name or password. */
extern const char *check_http_url(const char *text);
extern bool is_https_url(const char *text);

/* tenant/namespace */
extern const char *check_namespace(const char *text);

/*
 * Turn "topic", "tenant/namespace/topic" or the full form into
 * "persistent://tenant/namespace/topic".  Non-persistent topics are refused.
 */
extern const char *normalize_topic(const char *text,
								   const char *default_namespace,
								   char topic[TOPIC_NAME_SIZE]);

/* With "n_partitions" 0, an unpartitioned topic, that is the topic itself. */
extern void partition_name(const char *topic, uint32_t n_partitions,
						   uint32_t index, char name[PARTITION_NAME_SIZE]);

/* The reverse: the topic that a name is, or is a partition of. */
extern void topic_of_partition(const char *name, char topic[TOPIC_NAME_SIZE]);

#endif /* WIRE_ADDRESS_H */
