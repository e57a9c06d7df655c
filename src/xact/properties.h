/*-------------------------------------------------------------------------
 *
 * properties.h
 *	  The properties of outgoing messages, and pulsar.properties.
 *
 *-------------------------------------------------------------------------
 */
#ifndef XACT_PROPERTIES_H
#define XACT_PROPERTIES_H

#include "utils/jsonb.h"

#include "wire/message.h"

/* Define the setting. */
extern void properties_init(void);

/* Give a message those of a JSON object, into which they may point. */
extern void properties_from_jsonb(Jsonb *object, Message *message);

/*
 * The message with those of the setting that it lacks: either itself or "copy".
 * That is good until the setting changes.
 */
extern const Message *properties_add_setting(const Message *message,
											 Message *copy);

/* Raise an error if the keys and properties are too large. */
extern void check_metadata_size(size_t n_bytes);

/* The same, or if the message as a whole is. */
extern void check_message_limits(const Message *message);

#endif /* XACT_PROPERTIES_H */
