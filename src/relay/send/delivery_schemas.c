/*-------------------------------------------------------------------------
 *
 * delivery_schemas.c
 *	  The schemas of one delivery's messages for one topic.
 *
 * 1. A message that txn_send has encoded keeps its schema, even if the topic
 *    has been given another since.  Any other takes the topic's present
 *    schema.  That is read after the delivery's rows, so it is never older
 *    than they are.
 * 2. Each producer is offered the schemas in the order of their first use.  So
 *    the broker numbers them, and checks their compatibility, in that order.
 * 3. If it refuses the present schema, the first row that needs it is blocked.
 *    The same goes for any schema of a published table.  If it refuses one
 *    that has been replaced, those messages are encoded anew with the present
 *    one, as they are sent.  So is JSON that was sent before its topic had a
 *    binary schema.  A message that does not fit blocks its row.
 *
 * The journal is never rewritten, so each attempt decides anew.  A message is
 * routed by the key that the journal has, so that all attempts agree on that.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "codec/attempt.h"
#include "codec/codec.h"
#include "codec/definition.h"
#include "convert.h"
#include "relay/send/delivery_schemas.h"
#include "store/schemas.h"

typedef struct UsedSchema
{
	TopicSchema stored;
	Offer offer;
	const JournalRow *first_user; /* NULL while it is not to be offered */
	Codec *codec;				  /* NULL until it is needed */
} UsedSchema;

struct DeliverySchemas
{
	MemoryContext memory;
	pg_uuid_t server;
	const char *topic;
	UsedSchema present;
	List *used; /* in order of first use */
	bool reencodes;
	bool has_warned;
};

typedef struct Reencoding
{
	const Codec *from;
	const Codec *to;
	Message *message;
	const char *dropped;
} Reencoding;

static void
pack(void *arg)
{
	UsedSchema *used = arg;
	Schema schema = schema_from_definition(used->stored.type,
										   schema_definition(used->stored));

	used->offer.packed = packed_from_schema(&schema);
}

/* Only a definition that was changed by hand cannot be packed. */
static void
describe(UsedSchema *used, TopicSchema stored)
{
	*used = (UsedSchema){
		stored,
		{schema_fingerprint(stored), .is_none = stored.type == SCHEMA_NONE}};
	(void) attempt(pack, used);
}

DeliverySchemas *
delivery_schemas_create(const pg_uuid_t *server, const char *topic)
{
	DeliverySchemas *schemas = palloc0(sizeof(DeliverySchemas));

	schemas->memory = CurrentMemoryContext;
	schemas->server = *server;
	schemas->topic = topic;
	describe(&schemas->present, schema_read(server, topic));
	return schemas;
}

/* NULL if it is a replaced one that has not been added. */
static UsedSchema *
find_used(DeliverySchemas *schemas, uint64 written_as)
{
	ListCell *cell;

	if (written_as == WRITTEN_AS_BYTES || written_as == WRITTEN_AS_JSON ||
		written_as == schemas->present.offer.fingerprint)
		return &schemas->present;
	foreach(cell, schemas->used)
		if (((UsedSchema *) lfirst(cell))->offer.fingerprint == written_as)
			return lfirst(cell);
	return NULL;
}

static void
use(DeliverySchemas *schemas, UsedSchema *used, const JournalRow *row)
{
	MemoryContext caller;

	if (used->first_user != NULL)
		return;
	used->first_user = row;
	caller = MemoryContextSwitchTo(schemas->memory);
	schemas->used = lappend(schemas->used, used);
	MemoryContextSwitchTo(caller);
}

static const Codec *
codec_of(const DeliverySchemas *schemas, UsedSchema *used)
{
	MemoryContext caller = MemoryContextSwitchTo(schemas->memory);

	if (used->codec == NULL)
		used->codec = codec_from_definition(used->stored.type,
											schema_definition(used->stored));
	MemoryContextSwitchTo(caller);
	return used->codec;
}

static bool
is_yet_to_be_encoded(const DeliverySchemas *schemas, uint64 written_as)
{
	return written_as == WRITTEN_AS_JSON &&
		   schema_type_is_binary(schemas->present.stored.type);
}

bool
delivery_schemas_add(DeliverySchemas *schemas, const JournalRow *row,
					 uint64 written_as)
{
	UsedSchema *used = find_used(schemas, written_as);
	TopicSchema replaced;

	if (used == NULL)
	{
		if (!schema_read_replaced(&schemas->server, schemas->topic, written_as,
								  &replaced))
			return false;
		describe(used = palloc(sizeof(UsedSchema)), replaced);
		used->offer.may_be_refused = !replaced.is_of_publication;
		used->offer.is_flawed =
			used->offer.may_be_refused &&
			codec_find_flaw(codec_of(schemas, used)) != NULL;
	}
	if (used->offer.packed.data == NULL ||
		schemas->present.offer.packed.data == NULL)
		return false;
	use(schemas, used, row);
	schemas->reencodes |= is_yet_to_be_encoded(schemas, written_as);
	return true;
}

const Offer *
delivery_schemas_first(const DeliverySchemas *schemas)
{
	return &((UsedSchema *) linitial(schemas->used))->offer;
}

bool
delivery_schemas_offer(DeliverySchemas *schemas, CachedProducer *cached)
{
	/* The list may grow meanwhile. */
	for (int i = 0; i < list_length(schemas->used); i++)
	{
		UsedSchema *used = list_nth(schemas->used, i);
		const Verdict *verdict = producer_cache_offer(cached, &used->offer);

		if (verdict == NULL)
			return cached->failure != NULL;
		if (!verdict->is_refusal)
			continue;
		schemas->reencodes = true;
		use(schemas, &schemas->present, used->first_user);
	}
	return true;
}

bool
delivery_schemas_are_current(const DeliverySchemas *schemas)
{
	return schema_fingerprint(schema_read(&schemas->server, schemas->topic)) ==
		   schemas->present.offer.fingerprint;
}

bool
delivery_schemas_are_accepted(DeliverySchemas *schemas,
							  const CachedProducer *cached, uint64 written_as)
{
	const UsedSchema *used = find_used(schemas, written_as);

	return used != NULL && !is_yet_to_be_encoded(schemas, written_as) &&
		   producer_cache_has_accepted(cached, &used->offer);
}

const JournalRow *
delivery_schemas_culprit(const DeliverySchemas *schemas,
						 const CachedProducer *cached)
{
	/* With one schema, the producer's own first row needs that. */
	for (int i = 0;
		 list_length(schemas->used) > 1 && i < list_length(schemas->used); i++)
	{
		const UsedSchema *used = list_nth(schemas->used, i);

		if (used->offer.fingerprint == cached->offer.fingerprint)
			return used->first_user;
	}
	return cached->first_user;
}

bool
delivery_schemas_reencode(const DeliverySchemas *schemas)
{
	return schemas->reencodes;
}

static void
run_reencoding(void *arg)
{
	Reencoding *reencoding = arg;

	reencoding->dropped =
		codec_reencode(reencoding->from, reencoding->to, reencoding->message);
}

static bool
reencode(DeliverySchemas *schemas, const Codec *from, Message *message,
		 Failure *failure)
{
	Reencoding reencoding = {from, codec_of(schemas, &schemas->present),
							 message};
	ErrorData *error = attempt(run_reencoding, &reencoding);

	if (reencoding.dropped != NULL && !schemas->has_warned)
		ereport(
			WARNING,
			(errmsg("messages for topic \"%s\" lose their field \"%s\"",
					cstring_from_utf8_string(schemas->topic),
					reencoding.dropped),
			 errdetail(
				 "The broker refuses the schema that they were encoded with, and the topic's present one lacks that field.")));
	schemas->has_warned |= reencoding.dropped != NULL;
	if (error == NULL)
		return true;
	failure_set(
		failure, ERRCODE_FROM_BROKER(SERVER_INCOMPATIBLE_SCHEMA),
		"a message for topic \"%s\" needs the topic's present schema, but %s",
		schemas->topic, utf8_from_cstring(error->message));
	failure_set_hint(
		failure,
		"The server's owner can call pulsar.set_schema() with one that both the message and the broker take, or else pulsar.discard().");
	return false;
}

bool
delivery_schemas_apply(DeliverySchemas *schemas, CachedProducer *cached,
					   uint64 written_as, Message *message, Failure *failure)
{
	UsedSchema *used = find_used(schemas, written_as);
	const Verdict *verdict;
	const Codec *from = NULL;

	if (used == NULL)
		elog(ERROR, "a message has a schema that its delivery does not know");
	verdict = producer_cache_offer(cached, &used->offer);

	if (verdict != NULL && verdict->is_refusal)
	{
		from = codec_of(schemas, used);
		verdict = producer_cache_offer(cached, &schemas->present.offer);
	}
	else if (is_yet_to_be_encoded(schemas, written_as))
		from = codec_for_no_schema();

	if (verdict == NULL)
		elog(ERROR, "a schema of topic \"%s\" was not offered", schemas->topic);
	message->schema_version = buffer_bytes(&verdict->version);
	return from == NULL || reencode(schemas, from, message, failure);
}
