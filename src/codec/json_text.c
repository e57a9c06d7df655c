/*-------------------------------------------------------------------------
 *
 * json_text.c
 *	  Between JSON in UTF-8 and jsonb.
 *
 * The parser is PostgreSQL's.  What other programs write and jsonb cannot hold
 * is rewritten first, into the forms that the other decoders give it.  \u0000
 * and the characters that the database's encoding lacks become \xNN, and a
 * bare NaN or Infinity becomes a string.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/jsonapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "codec/attempt.h"
#include "codec/json_text.h"
#include "compat.h"
#include "convert.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define UNICODE_ESCAPE_SIZE 6

typedef struct Rewriter
{
	bool is_schema;
	bool is_in_string;
	const char *next;
	const char *end;
	StringInfoData output;
} Rewriter;

typedef struct Parse
{
	const char *text;
	Jsonb *result;
} Parse;

static bool
comes_next(const Rewriter *rewriter, const char *text)
{
	return rewriter->end - rewriter->next >= (ptrdiff_t) strlen(text) &&
		   memcmp(rewriter->next, text, strlen(text)) == 0;
}

static void
copy(Rewriter *rewriter, int len)
{
	appendBinaryStringInfo(&rewriter->output, rewriter->next, len);
	rewriter->next += len;
}

/* Returns false unless a \uXXXX is at this offset from the next byte. */
static bool
peek_escape(const Rewriter *rewriter, int offset, pg_wchar *code)
{
	const char *escape = rewriter->next + offset;
	char digits[5] = {0};

	if (rewriter->end - escape < UNICODE_ESCAPE_SIZE || escape[0] != '\\' ||
		escape[1] != 'u')
		return false;
	memcpy(digits, escape + 2, 4);
	*code = strtoul(digits, NULL, 16);
	return strspn(digits, "0123456789abcdefABCDEF") == 4;
}

static void
put_character(Rewriter *rewriter, Bytes utf8)
{
	char *text = cstring_from_utf8(utf8);

	for (const char *next = text; *next; next++)
	{
		if (*next == '\\')
			appendStringInfoChar(&rewriter->output, '\\');
		appendStringInfoChar(&rewriter->output, *next);
	}
	pfree(text);
}

static void
rewrite_escape(Rewriter *rewriter)
{
	int len = UNICODE_ESCAPE_SIZE;
	pg_wchar code;
	pg_wchar second;
	unsigned char utf8[5];

	if (!peek_escape(rewriter, 0, &code))
	{
		if (rewriter->next + 1 == rewriter->end ||
			IS_HIGHBIT_SET(rewriter->next[1]) || rewriter->next[1] == '\0')
		{
			copy(rewriter, 1);
			return;
		}
		len = 2;
		code = (unsigned char) rewriter->next[1];
	}
	else if (is_utf16_surrogate_first(code) &&
			 peek_escape(rewriter, len, &second) &&
			 is_utf16_surrogate_second(second))
	{
		len *= 2;
		code = surrogate_pair_to_codepoint(code, second);
	}

	if (code == '\\' && rewriter->is_schema)
		appendStringInfoString(&rewriter->output, "\\\\x5c");
	else if ((code > 0 && code < 0x80) || is_utf16_surrogate_first(code) ||
			 is_utf16_surrogate_second(code))
		appendBinaryStringInfo(&rewriter->output, rewriter->next, len);
	else
	{
		(void) unicode_to_utf8(code, utf8);
		put_character(rewriter, (Bytes){utf8, pg_utf_mblen(utf8)});
	}
	rewriter->next += len;
}

static bool
quote_number(Rewriter *rewriter, const char *word)
{
	if (!comes_next(rewriter, word))
		return false;
	appendStringInfo(&rewriter->output, "\"%s\"", word);
	rewriter->next += strlen(word);
	return true;
}

static bool
skip_comment(Rewriter *rewriter, const char *opening, const char *closing)
{
	if (!rewriter->is_schema || !comes_next(rewriter, opening))
		return false;
	rewriter->next += strlen(opening);
	while (rewriter->next < rewriter->end && !comes_next(rewriter, closing))
		rewriter->next++;
	if (rewriter->next < rewriter->end)
		rewriter->next += strlen(closing);
	appendStringInfoChar(&rewriter->output, ' ');
	return true;
}

static void
rewrite_next(Rewriter *rewriter)
{
	Bytes character = {(const uint8_t *) rewriter->next,
					   pg_utf_mblen((const unsigned char *) rewriter->next)};

	if (character.len > 1)
	{
		put_character(rewriter, character);
		rewriter->next += character.len;
	}
	else if (rewriter->is_in_string && *rewriter->next == '\\')
		rewrite_escape(rewriter);
	else if (rewriter->is_in_string || !(quote_number(rewriter, "NaN") ||
										 quote_number(rewriter, "Infinity") ||
										 quote_number(rewriter, "-Infinity") ||
										 skip_comment(rewriter, "/*", "*/") ||
										 skip_comment(rewriter, "//", "\n")))
	{
		rewriter->is_in_string ^= *rewriter->next == '"';
		copy(rewriter, 1);
	}
}

/* It stops once the output has reached the limit. */
static Rewriter
rewrite(const Decoder *decoder, bool is_schema, int limit)
{
	Rewriter rewriter = {is_schema, false, (const char *) decoder->next,
						 (const char *) decoder->end};

	initStringInfo(&rewriter.output);
	while (rewriter.next < rewriter.end && rewriter.output.len < limit)
	{
		CHECK_FOR_INTERRUPTS();
		rewrite_next(&rewriter);
	}
	return rewriter;
}

static void
parse_text(void *arg)
{
	Parse *parse = arg;

	parse->result = DatumGetJsonbP(
		DirectFunctionCall1(jsonb_in, CStringGetDatum(parse->text)));
}

/* PostgreSQL's own error names only a line. */
static int
find_fault(StringInfo text)
{
	JsonLexContext *lexer = json_lexer(text->data, text->len, true);

	(void) pg_parse_json(lexer, &nullSemAction);
	return lexer->token_start ? lexer->token_start - text->data : text->len;
}

static Jsonb *
parse_rewritten(const Decoder *decoder, bool is_schema)
{
	Rewriter rewriter = rewrite(decoder, is_schema, PG_INT32_MAX);
	Parse parse = {rewriter.output.data};
	ErrorData *error = attempt(parse_text, &parse);

	if (error == NULL)
		return parse.result;
	if (error->sqlerrcode != ERRCODE_INVALID_TEXT_REPRESENTATION)
		decoder_fail(decoder, decoder->next, "%s", error->message);

	rewriter = rewrite(decoder, is_schema, find_fault(&rewriter.output));
	ereport(ERROR,
			(errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			 errmsg("invalid JSON at byte %zu",
					(size_t) ((const uint8 *) rewriter.next - decoder->start)),
			 error->detail ? errdetail_internal("%s", error->detail) : 0));
}

static Jsonb *
decode_json(Decoder *decoder, bool is_schema)
{
	Parse parse = {0};
	const uint8 *nul;
	Bytes text;

	if (decoder_remaining(decoder) >= strlen(BYTE_ORDER_MARK) &&
		memcmp(decoder->next, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		decoder->next += strlen(BYTE_ORDER_MARK);
	text = (Bytes){decoder->next, decoder_remaining(decoder)};
	decoder_check_utf8(decoder, text);
	if ((nul = memchr(text.data, '\0', text.len)) != NULL)
		decoder_fail(decoder, nul, "JSON cannot contain a zero byte");

	/* Most texts need no rewriting. */
	if (GetDatabaseEncoding() == PG_UTF8 && !is_schema)
	{
		parse.text = cstring_from_bytes(text);
		(void) attempt(parse_text, &parse);
	}
	if (parse.result == NULL)
		parse.result = parse_rewritten(decoder, is_schema);
	decoder->next = decoder->end;
	return parse.result;
}

Jsonb *
json_decode(Decoder *decoder)
{
	return decode_json(decoder, false);
}

typedef struct Trial
{
	Decoder decoder;
	Jsonb *result;
} Trial;

static void
run_trial(void *arg)
{
	Trial *trial = arg;

	trial->result = json_decode(&trial->decoder);
}

Jsonb *
json_try_parse(Bytes utf8)
{
	Trial trial = {decoder_create("JSON", utf8)};

	(void) attempt(run_trial, &trial);
	return trial.result;
}

Bytes
json_print(const JsonbValue *value)
{
	JsonbContainer *container =
		value->type == jbvBinary
			? value->val.binary.data
			: &JsonbValueToJsonb(unconstify(JsonbValue *, value))->root;
	StringInfoData text;

	initStringInfo(&text);
	(void) JsonbToCString(&text, container,
						  value->type == jbvBinary ? value->val.binary.len : 0);
	return utf8_from_server(text.data, text.len);
}

JsonbValue *
json_parse_schema(Bytes utf8)
{
	Decoder decoder = decoder_create("JSON", utf8);

	return root_value(decode_json(&decoder, true));
}

/* Every backslash of a schema's string begins a \xNN. */
static Bytes
undo_escapes(Bytes text, bool is_json)
{
	const char *prefix = is_json ? "\\\\x" : "\\x";
	Rewriter rewriter = {.next = (const char *) text.data,
						 .end = (const char *) text.data + text.len};

	initStringInfo(&rewriter.output);
	while (rewriter.next < rewriter.end)
	{
		char byte;

		if (!comes_next(&rewriter, prefix))
		{
			copy(&rewriter, 1);
			continue;
		}
		(void) hex_decode(rewriter.next + strlen(prefix), 2, &byte);
		rewriter.next += strlen(prefix) + 2;
		if (is_json && !IS_HIGHBIT_SET(byte))
			appendStringInfo(&rewriter.output, "\\u%04x", byte);
		else
			appendStringInfoChar(&rewriter.output, byte);
	}
	return bytes_of_buffer(&rewriter.output);
}

Bytes
json_schema_string(const JsonbValue *string)
{
	return undo_escapes(
		utf8_from_server(string->val.string.val, string->val.string.len),
		false);
}

Bytes
json_print_schema(const JsonbValue *value)
{
	return undo_escapes(json_print(value), true);
}
