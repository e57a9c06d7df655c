/*-------------------------------------------------------------------------
 *
 * published_event.c
 *	  Reading an event of the format "json" without making jsonb of it.
 *
 * Most fields of such an event are already the text of their columns' values,
 * and making jsonb of them would be a fifth of a sink's work.  So this follows
 * the tokens of PostgreSQL's lexer, and parses only escapes and containers.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "codec/json_text.h"
#include "compat.h"
#include "consumer/published_event.h"

/* Digits, so that the time in microseconds cannot overflow. */
#define LONGEST_TIME 15

/* Its functions return false at anything unexpected. */
typedef JsonLexContext Lexer;

static Bytes
token_of(const Lexer *lexer)
{
	if (lexer->token_type == JSON_TOKEN_END)
		return (Bytes){0};
	return (Bytes){(const uint8_t *) lexer->token_start,
				   lexer->token_terminator - lexer->token_start};
}

static bool
advance(Lexer *lexer)
{
	return json_lex(lexer) == JSON_SUCCESS;
}

static bool
pass(Lexer *lexer, JsonTokenType type)
{
	return lexer->token_type == type && advance(lexer);
}

/* The first member of an object has a brace before it, and others a comma. */
static bool
pass_label(Lexer *lexer, JsonTokenType before, const char *label)
{
	return pass(lexer, before) &&
		   bytes_equal(token_of(lexer), bytes_from_string(label)) &&
		   advance(lexer) && pass(lexer, JSON_TOKEN_COLON);
}

static bool
parse(Bytes text, JsonbValue *value)
{
	Jsonb *json = json_try_parse(text);

	if (json != NULL)
		*value = *root_value(json);
	return json != NULL;
}

static bool
take_container(Lexer *lexer, JsonbValue *value)
{
	const uint8_t *start = token_of(lexer).data;
	int depth = 0;

	do
	{
		JsonTokenType type = lexer->token_type;

		CHECK_FOR_INTERRUPTS();
		depth +=
			type == JSON_TOKEN_OBJECT_START || type == JSON_TOKEN_ARRAY_START;
		depth -= type == JSON_TOKEN_OBJECT_END || type == JSON_TOKEN_ARRAY_END;
		if (type == JSON_TOKEN_END || !advance(lexer))
			return false;
	} while (depth > 0);
	return parse(
		(Bytes){start, (const uint8_t *) lexer->prev_token_terminator - start},
		value);
}

/* A number or a boolean becomes a string, for it is its column's text. */
static bool
take_value(Lexer *lexer, JsonbValue *value)
{
	Bytes text = token_of(lexer);

	switch (lexer->token_type)
	{
		case JSON_TOKEN_NULL:
			value->type = jbvNull;
			return advance(lexer);
		case JSON_TOKEN_STRING:
			if (memchr(text.data, '\\', text.len) != NULL)
				return parse(text, value) && advance(lexer);
			text = (Bytes){text.data + 1, text.len - 2};
			break;
		case JSON_TOKEN_NUMBER:
			/* A column of integers takes no exponent. */
			if (memchr(text.data, 'e', text.len) != NULL)
				return parse(text, value) && advance(lexer);
			break;
		case JSON_TOKEN_TRUE:
		case JSON_TOKEN_FALSE:
			break;
		default:
			return take_container(lexer, value);
	}
	value->type = jbvString;
	value->val.string.val = (char *) text.data;
	value->val.string.len = text.len;
	return advance(lexer);
}

static bool
take_row(Lexer *lexer, Fields *fields)
{
	int room = 16;

	if (lexer->token_type == JSON_TOKEN_NULL)
		return advance(lexer);
	fields->pairs = palloc(sizeof(JsonbPair) * room);
	while (lexer->token_type != JSON_TOKEN_OBJECT_END || fields->n_pairs == 0)
	{
		JsonbPair *pair;

		if (fields->n_pairs == MaxHeapAttributeNumber)
			return false;
		if (fields->n_pairs == room)
			fields->pairs =
				repalloc(fields->pairs, sizeof(JsonbPair) * (room *= 2));
		pair = &fields->pairs[fields->n_pairs];
		if (!pass(lexer, fields->n_pairs++ == 0 ? JSON_TOKEN_OBJECT_START
												: JSON_TOKEN_COMMA) ||
			lexer->token_type != JSON_TOKEN_STRING ||
			!take_value(lexer, &pair->key) || !pass(lexer, JSON_TOKEN_COLON) ||
			!take_value(lexer, &pair->value))
			return false;
	}
	return advance(lexer);
}

static bool
pass_source(Lexer *lexer)
{
	return pass_label(lexer, JSON_TOKEN_OBJECT_START, "\"schema\"") &&
		   pass(lexer, JSON_TOKEN_STRING) &&
		   pass_label(lexer, JSON_TOKEN_COMMA, "\"table\"") &&
		   pass(lexer, JSON_TOKEN_STRING) && pass(lexer, JSON_TOKEN_OBJECT_END);
}

static bool
take_time(Lexer *lexer, int64 *unix_us)
{
	Bytes digits = token_of(lexer);

	for (size_t i = 0; i < digits.len; i++)
	{
		if (i == LONGEST_TIME || !isdigit(digits.data[i]))
			return false;
		*unix_us = *unix_us * 10 + (int64) (digits.data[i] - '0') * 1000;
	}
	return pass(lexer, JSON_TOKEN_NUMBER);
}

bool
published_event_read(Bytes payload, Envelope *envelope)
{
	JsonbValue *operation = palloc(sizeof(JsonbValue));
	char *text = (char *) payload.data;
	Lexer *lexer;

	if (GetDatabaseEncoding() != PG_UTF8 ||
		!pg_verify_mbstr(PG_UTF8, text, payload.len, true))
		return false;
	lexer = json_lexer(text, payload.len, false);
	*envelope = (Envelope){operation};
	return advance(lexer) &&
		   pass_label(lexer, JSON_TOKEN_OBJECT_START, "\"op\"") &&
		   take_value(lexer, operation) &&
		   pass_label(lexer, JSON_TOKEN_COMMA, "\"before\"") &&
		   take_row(lexer, &envelope->before) &&
		   pass_label(lexer, JSON_TOKEN_COMMA, "\"after\"") &&
		   take_row(lexer, &envelope->after) &&
		   pass_label(lexer, JSON_TOKEN_COMMA, "\"source\"") &&
		   pass_source(lexer) &&
		   pass_label(lexer, JSON_TOKEN_COMMA, "\"ts_ms\"") &&
		   take_time(lexer, &envelope->sent_at) &&
		   pass(lexer, JSON_TOKEN_OBJECT_END) &&
		   lexer->token_type == JSON_TOKEN_END;
}
