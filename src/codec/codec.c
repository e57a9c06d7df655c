/*-------------------------------------------------------------------------
 *
 * codec.c
 *	  Between messages and jsonb, by a schema.
 *
 * A schema gives the format of the value (see format.c).  One of type KeyValue
 * gives that of the key as well, and says where the key is:
 *
 * - inline: the payload is a pair of the encoded key and value;
 * - separated: the payload is the value, and the message's key is the encoded
 *   key in Base64.
 *
 * Nothing here calls users' code or holds anything but memory.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "codec/attempt.h"
#include "codec/codec.h"
#include "codec/definition.h"
#include "codec/format.h"
#include "codec/json_text.h"
#include "convert.h"

typedef enum KeyPlace
{
	KEY_HAS_NO_SCHEMA,
	KEY_INLINE,
	KEY_SEPARATED
} KeyPlace;

/* What a decoded value is for; see the flags of a Decoder. */
typedef enum Purpose
{
	FOR_QUERY,
	FOR_COLUMNS,
	FOR_AVRO
} Purpose;

struct Codec
{
	const char *problem;
	KeyPlace key_place;
	Format key;
	Format value;
};

typedef struct Compilation
{
	Codec *codec;
	SchemaType type; /* of a definition; SCHEMA_UNKNOWN for a packed schema */
	Bytes source;
} Compilation;

static void
compile(void *arg)
{
	Compilation *compilation = arg;
	Codec *codec = compilation->codec;
	Schema schema =
		compilation->type == SCHEMA_UNKNOWN
			? schema_from_packed(compilation->source)
			: schema_from_definition(compilation->type, compilation->source);
	KeyValueSchema halves;

	if (schema.type != SCHEMA_KEY_VALUE)
	{
		codec->value = format_compile(&schema);
		return;
	}
	halves = key_value_split(&schema);
	codec->key_place = halves.is_separated ? KEY_SEPARATED : KEY_INLINE;
	codec->key = format_compile(&halves.key);
	codec->value = format_compile(&halves.value);
	codec->key.is_half = codec->value.is_half = true;
}

Codec *
codec_from_definition(SchemaType type, Bytes definition)
{
	Compilation compilation = {palloc0(sizeof(Codec)), type, definition};

	compilation.codec->problem = error_text(attempt(compile, &compilation));
	return compilation.codec;
}

Codec *
codec_from_packed(Bytes packed)
{
	return codec_from_definition(SCHEMA_UNKNOWN, packed);
}

const Codec *
codec_for_no_schema(void)
{
	static const Codec none;

	return &none;
}

bool
codec_is_key_value(const Codec *codec)
{
	return codec->key_place != KEY_HAS_NO_SCHEMA;
}

const char *
codec_problem(const Codec *codec)
{
	return codec->problem ? codec->problem : codec->value.problem;
}

const char *
codec_find_flaw(const Codec *codec)
{
	const char *flaw = codec->problem;

	if (flaw == NULL)
		flaw = format_find_flaw(&codec->key);
	return flaw ? flaw : format_find_flaw(&codec->value);
}

static void
check_usable(const char *problem)
{
	if (problem != NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("the schema cannot be used: %s", problem)));
}

/* ---- Decoding ---- */

/* "part" is all of "whole", or a half of that pair. */
static Jsonb *
decode_part(const Format *format, Bytes whole, Bytes part, Purpose purpose)
{
	Decoder decoder;

	if (part.data == NULL)
		return NULL;
	decoder = decoder_create(format_name(format), whole);
	decoder.marks_branches = purpose == FOR_AVRO;
	decoder.keeps_negative_zero = purpose != FOR_QUERY;
	decoder_seek(&decoder, part);
	return format_decode(format, &decoder);
}

static void
split_pair(Bytes pair, Bytes *key, Bytes *value)
{
	Decoder decoder = decoder_create("KeyValue", pair);

	*key = decoder_take_half(&decoder);
	*value = decoder_take_half(&decoder);
	decoder_expect_end(&decoder);
}

static Jsonb *
decode_value(const Codec *codec, const Message *message, Purpose purpose)
{
	Bytes key;
	Bytes value = message->payload;

	if (value.data == NULL)
		return NULL;
	check_usable(codec->problem);
	if (codec->key_place == KEY_INLINE)
		split_pair(message->payload, &key, &value);
	return decode_part(&codec->value, message->payload, value, purpose);
}

Jsonb *
codec_decode_value(const Codec *codec, const Message *message)
{
	return decode_value(codec, message, FOR_QUERY);
}

Jsonb *
codec_decode_for_columns(const Codec *codec, const Message *message)
{
	return decode_value(codec, message, FOR_COLUMNS);
}

static Jsonb *
text_as_string(Bytes utf8)
{
	JsonbValue string = string_value(cstring_from_utf8(utf8));

	return JsonbValueToJsonb(&string);
}

/*
 * A key such as 1e5 or null is hardly meant as JSON.  So a scalar counts only
 * if it would be printed the same.
 */
static Jsonb *
key_from_text(Bytes utf8)
{
	Jsonb *json = json_try_parse(utf8);
	const JsonbValue *root = json ? root_value(json) : NULL;

	if (root != NULL &&
		(root->type == jbvBinary ||
		 (root->type != jbvNull && bytes_equal(json_print(root), utf8))))
		return json;
	return text_as_string(utf8);
}

Jsonb *
codec_decode_key(const Codec *codec, const Message *message)
{
	Bytes key = message->key;
	Bytes value;

	check_usable(codec->problem);
	if (codec->key_place == KEY_INLINE && message->payload.data != NULL)
	{
		split_pair(message->payload, &key, &value);
		return decode_part(&codec->key, message->payload, key, FOR_QUERY);
	}
	if (key.data == NULL)
		return NULL;
	if (codec->key_place != KEY_SEPARATED)
		return key_from_text(key);

	if ((key = bytes_from_base64(key)).data == NULL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
						errmsg("invalid KeyValue key: it is not Base64")));
	return decode_part(&codec->key, key, key, FOR_QUERY);
}

/* ---- Encoding ---- */

static Bytes
encode_part(const Format *format, Encoder *encoder, Jsonb *value,
			const char *whole)
{
	if (value == NULL)
		return (Bytes){0};
	if (!format_encode(format, encoder, value))
		encoder_report(encoder, whole);
	return bytes_of_buffer(&encoder->output);
}

/* Text does not say whether 7 is a number or a string, so the schema does. */
static Bytes
encode_given_key(const Format *format, const Message *message)
{
	Jsonb *json;
	Encoder *encoder;
	Encoder *as_string;

	if (message->key.data == NULL || message->key_is_base64)
		return message->key.data ? bytes_from_base64(message->key) : (Bytes){0};
	if (format->type == SCHEMA_NONE || format->type == SCHEMA_STRING)
		return message->key;

	encoder = encoder_create();
	json = json_try_parse(message->key);
	if (json != NULL && format_encode(format, encoder, json))
		return bytes_of_buffer(&encoder->output);

	/* If it is neither, the misfit as JSON says more. */
	as_string = encoder_create();
	if (!format_encode(format, as_string, text_as_string(message->key)))
		encoder_report(json ? encoder : as_string, "key");
	return bytes_of_buffer(&as_string->output);
}

static void
place_parts(const Codec *codec, Bytes key, Bytes value, Message *message)
{
	message->payload = value;
	if (codec->key_place == KEY_SEPARATED && key.data != NULL)
	{
		message->key = base64_from_bytes(key);
		message->key_is_base64 = true;
	}
	else if (codec->key_place == KEY_INLINE && value.data != NULL)
	{
		Encoder *pair = encoder_create();

		encoder_put_half(pair, key);
		encoder_put_half(pair, value);
		message->payload = bytes_of_buffer(&pair->output);
	}
}

static Bytes
encode_key_if_typed(const Codec *codec, const Message *message)
{
	return codec->key_place == KEY_HAS_NO_SCHEMA
			   ? (Bytes){0}
			   : encode_given_key(&codec->key, message);
}

void
codec_encode(const Codec *codec, Jsonb *value, Message *message)
{
	Bytes key;

	if (value != NULL)
		check_usable(codec->problem);
	key = encode_key_if_typed(codec, message);
	place_parts(codec, key,
				encode_part(&codec->value, encoder_create(), value, "payload"),
				message);
}

void
codec_validate(const Codec *codec, Bytes payload)
{
	Decoder decoder = decoder_create("JSON", payload);
	Encoder *encoder = encoder_create();

	check_usable(codec_problem(codec));
	if (!format_validate(&codec->value, encoder, &decoder))
		encoder_report(encoder, "payload");
}

/* As a sender would have given it to a topic without a KeyValue schema. */
static Bytes
key_as_text(Jsonb *key)
{
	const JsonbValue *root = root_value(key);

	return is_string(root)
			   ? utf8_from_server(root->val.string.val, root->val.string.len)
			   : json_print(root);
}

const char *
codec_reencode(const Codec *from, const Codec *to, Message *message)
{
	Jsonb *value = decode_value(
		from, message, to->value.type == SCHEMA_AVRO ? FOR_AVRO : FOR_QUERY);
	Encoder *encoder = encoder_create();
	Jsonb *key = NULL;
	Bytes encoded_key;

	check_usable(to->problem);
	if (from->key_place == KEY_SEPARATED ||
		(from->key_place == KEY_INLINE && value != NULL))
		key = codec_decode_key(from, message);
	if (key != NULL && from->key_place == KEY_SEPARATED)
	{
		message->key = key_as_text(key);
		message->key_is_base64 = false;
	}

	/* Without one of its fields, a key would pass for another. */
	encoded_key = key != NULL && to->key_place != KEY_HAS_NO_SCHEMA
					  ? encode_part(&to->key, encoder_create(), key, "key")
					  : encode_key_if_typed(to, message);

	/* No schema has vouched for plain JSON, which may be something else. */
	encoder->drops_unknown_fields = from != codec_for_no_schema();
	encoder->has_branch_marks = from->value.type == SCHEMA_AVRO;
	place_parts(to, encoded_key,
				encode_part(&to->value, encoder, value, "payload"), message);
	return encoder->dropped;
}
