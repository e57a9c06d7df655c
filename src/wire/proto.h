/*-------------------------------------------------------------------------
 *
 * proto.h
 *	  Between protobuf-c's types and ours.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_PROTO_H
#define WIRE_PROTO_H

#include "wire/arena.h"
#include "wire/message.h"
#include "wire/pulsar.pb-c.h"

/* Shorter names for the values of a LOOKUP_RESPONSE's "response". */
#define LOOKUP_REDIRECT PB__COMMAND_LOOKUP_TOPIC_RESPONSE__LOOKUP_TYPE__Redirect
#define LOOKUP_CONNECT PB__COMMAND_LOOKUP_TOPIC_RESPONSE__LOOKUP_TYPE__Connect
#define LOOKUP_FAILED PB__COMMAND_LOOKUP_TOPIC_RESPONSE__LOOKUP_TYPE__Failed

/* Set an optional field: one whose flag is forgotten is silently left out. */
#define PROTO_SET(message, field, value)                                       \
	((message)->has_##field = true, (message)->field = (value))

/* Set an optional field of bytes, unless they are absent. */
#define PROTO_SET_BYTES(message, field, bytes)                                 \
	((message)->has_##field = (bytes).data != NULL,                            \
	 (message)->field = proto_binary(bytes))

#define PROTO_GET_BYTES(message, field)                                        \
	((message)->has_##field ? proto_bytes((message)->field) : (Bytes){0})

/* The broker sees a transaction only if both halves are there, even as 0. */
#define PROTO_SET_TXN(message, txn)                                            \
	(PROTO_SET(message, txnid_most_bits, (txn)->coordinator),                  \
	 PROTO_SET(message, txnid_least_bits, (txn)->serial))

/*
 * MessageMetadata and SingleMessageMetadata describe a message with fields of
 * the same names, which these two macros copy.  They leave the payload alone.
 */
#define PROTO_DESCRIBE(target, message, arena)                                 \
	do                                                                         \
	{                                                                          \
		(target)->n_properties = (message)->n_properties;                      \
		(target)->properties = proto_from_properties(message, arena);          \
		PROTO_SET_BYTES(target, partition_key, (message)->key);                \
		PROTO_SET_BYTES(target, ordering_key, (message)->ordering_key);        \
		(target)->has_partition_key_b64_encoded =                              \
			(target)->partition_key_b64_encoded = (message)->key_is_base64;    \
		(target)->has_null_value = (target)->null_value =                      \
			(message)->payload.data == NULL;                                   \
		(target)->has_event_time = (message)->event_time != 0;                 \
		(target)->event_time = (message)->event_time;                          \
	} while (0)

#define PROTO_DESCRIBED(source, payload_bytes, arena)                          \
	((Message){.payload = (source)->null_value ? (Bytes){0} : (payload_bytes), \
			   .key = (source)->null_partition_key                             \
						  ? (Bytes){0}                                         \
						  : PROTO_GET_BYTES(source, partition_key),            \
			   .key_is_base64 = (source)->partition_key_b64_encoded,           \
			   .ordering_key = PROTO_GET_BYTES(source, ordering_key),          \
			   .properties = proto_to_properties(                              \
				   (source)->properties, (source)->n_properties, arena),       \
			   .n_properties = (source)->n_properties,                         \
			   .event_time = (source)->event_time})

static inline ProtobufCBinaryData
proto_binary(Bytes bytes)
{
	return (ProtobufCBinaryData){bytes.len, (uint8_t *) bytes.data};
}

/* protobuf-c gives empty bytes a NULL pointer, which to us means absent. */
static inline Bytes
proto_bytes(ProtobufCBinaryData binary)
{
	return (Bytes){binary.data ? binary.data : (const uint8_t *) "",
				   binary.len};
}

static inline Position
proto_position(const Pb__MessageIdData *id)
{
	return (Position){id->ledgerid, id->entryid};
}

extern Pb__MessageIdData proto_message_id(Position position);

extern Pb__KeyValue **proto_from_properties(const Message *message,
											Arena *arena);
extern const Property *proto_to_properties(Pb__KeyValue *const *properties,
										   size_t n_properties, Arena *arena);

/* Append a u32 size and the encoded message. */
extern void proto_put(ByteBuffer *buffer, const ProtobufCMessage *message);

/*
 * The reverse.  Decoding can multiply the size of hostile input, so it fails,
 * as it does for anything malformed, rather than grow the arena past "limit".
 * Failure is NULL.
 */
extern void *proto_take(ByteReader *reader,
						const ProtobufCMessageDescriptor *type, Arena *arena,
						size_t limit);

/* The same for a message that has no size before it. */
extern void *proto_unpack(Bytes encoded, const ProtobufCMessageDescriptor *type,
						  Arena *arena, size_t limit);

#endif /* WIRE_PROTO_H */
