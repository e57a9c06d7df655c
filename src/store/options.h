/*-------------------------------------------------------------------------
 *
 * options.h
 *	  The options of a pulsar server, and of its PUBLIC user mapping.
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORE_OPTIONS_H
#define STORE_OPTIONS_H

#include "nodes/pg_list.h"

#include "client/producer.h"
#include "errors.h"
#include "wire/routing.h"

typedef enum DeliveryMode
{
	DELIVERY_TRANSACTIONAL,
	DELIVERY_DIRECT
} DeliveryMode;

typedef enum AckMode
{
	ACKS_DEFAULT, /* server_read() replaces this */
	ACKS_PLAIN,
	ACKS_TRANSACTIONAL
} AckMode;

/*
 * Plain data with zeroed padding, so that it can be compared and sent to the
 * relay as it is.  Like every name that is bound for the broker, its strings
 * are UTF-8.  It holds secrets.
 */
typedef struct ServerOptions
{
	ServiceUrl url;
	char namespace[TOPIC_NAME_SIZE / 2];
	char topics[2048];					 /* empty: any */
	char witness_topic[TOPIC_NAME_SIZE]; /* empty: named after the server */
	char listener_name[128];
	char subscription_prefix[128];
	char txn_id_property[128];
	Compression compression;
	Hashing hashing;
	Batching batching;
	bool gathers_by_key; /* before it batches neighbours */
	DeliveryMode delivery;
	AckMode acks;
	bool pin;
	Credentials credentials;
} ServerOptions;

/* Set the defaults. */
extern void options_init(ServerOptions *options);

/* "catalog" is that of the object which the list of DefElems belongs to. */
extern bool options_parse(List *definitions, Oid catalog,
						  ServerOptions *options, Failure *failure);

/* Returns NULL, or a sentence on what is wrong with the value. */
extern const char *options_parse_hashing(const char *value, Hashing *hashing);

/* The first of these DefElems that names a file, or NULL. */
extern const char *options_find_file(List *definitions);

/* The first of these DefElems that release 0.1.0 lacks, or NULL. */
extern const char *options_find_new(List *definitions);

/*
 * Normalize the next of a comma-separated list of patterns, and step past it,
 * or to NULL.  Returns NULL, or a sentence on what is wrong with it.
 */
extern const char *options_next_pattern(const char **list,
										const ServerOptions *options,
										char pattern[TOPIC_NAME_SIZE]);

/* Both are normalized.  A partition goes with its topic. */
extern bool pattern_matches_topic(const char *pattern, const char *topic);

/* Whether the "topics" option lets this normalized topic be used. */
extern bool options_allow_topic(const ServerOptions *options,
								const char *topic);

extern bool options_equal(const ServerOptions *a, const ServerOptions *b);

#endif /* STORE_OPTIONS_H */
