/*-------------------------------------------------------------------------
 *
 * values.c
 *	  Making and taking apart the values of jsonb.
 *
 * The decoders build a tree of JsonbValues themselves, not with
 * pushJsonbValue().  That lets the keys of a record be sorted once, when its
 * schema is compiled.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "codec/values.h"
#include "compat.h"

JsonbValue *
root_value(Jsonb *jsonb)
{
	JsonbValue *root = palloc(sizeof(JsonbValue));

	if (!JsonbExtractScalar(&jsonb->root, root))
		JsonbToJsonbValue(jsonb, root);
	return root;
}

const char *
value_kind_name(const JsonbValue *value)
{
	switch (value->type)
	{
		case jbvNull:
			return "null";
		case jbvString:
			return "a string";
		case jbvNumeric:
			return "a number";
		case jbvBool:
			return "a Boolean";
		default:
			return is_array(value) ? "an array" : "an object";
	}
}

bool
string_equals(const JsonbValue *value, const char *text)
{
	return is_string(value) &&
		   bytes_equal(string_bytes(value), bytes_from_string(text));
}

JsonbValue *
find_member(const JsonbValue *object, const char *name)
{
	return is_object(object)
			   ? getKeyJsonValueFromContainer(object->val.binary.data, name,
											  strlen(name), NULL)
			   : NULL;
}

JsonbIterator *
iterate(const JsonbValue *container)
{
	JsonbIterator *iterator = JsonbIteratorInit(container->val.binary.data);
	JsonbValue beginning;

	(void) JsonbIteratorNext(&iterator, &beginning, true);
	return iterator;
}

bool
next_element(JsonbIterator **iterator, JsonbValue *element)
{
	CHECK_FOR_INTERRUPTS();
	return JsonbIteratorNext(iterator, element, true) == WJB_ELEM;
}

bool
next_member(JsonbIterator **iterator, JsonbPair *member)
{
	CHECK_FOR_INTERRUPTS();
	return JsonbIteratorNext(iterator, &member->key, true) == WJB_KEY &&
		   JsonbIteratorNext(iterator, &member->value, true) == WJB_VALUE;
}

char *
number_text(const JsonbValue *number)
{
	return numeric_normalize(number->val.numeric);
}

bool
value_to_integer(const JsonbValue *value, int64 min, int64 max, int64 *result)
{
	char *text;
	char *end;
	bool is_whole;

	if (value == NULL || value->type != jbvNumeric)
		return false;
	text = number_text(value);
	errno = 0;
	*result = strtoll(text, &end, 10);
	is_whole = errno == 0 && *end == '\0';
	pfree(text);
	return is_whole && *result >= min && *result <= max;
}

Bytes
value_to_bytes(const JsonbValue *value)
{
	const char *text = value->val.string.val;
	int len = value->val.string.len;
	char *bytes;

	if (!is_string(value) || len < 2 || len % 2 != 0 || text[0] != '\\' ||
		text[1] != 'x')
		return (Bytes){0};
	for (int i = 2; i < len; i++)
		if (!isxdigit((unsigned char) text[i]))
			return (Bytes){0};
	bytes = palloc(len / 2);
	return (Bytes){(uint8_t *) bytes, hex_decode(text + 2, len - 2, bytes)};
}

JsonbValue
string_value(const char *text)
{
	return (JsonbValue){
		.type = jbvString,
		.val.string = {.len = strlen(text), .val = unconstify(char *, text)}};
}

JsonbValue
boolean_value(bool boolean)
{
	return (JsonbValue){.type = jbvBool, .val.boolean = boolean};
}

JsonbValue
numeric_value(Datum numeric)
{
	return (JsonbValue){.type = jbvNumeric,
						.val.numeric = DatumGetNumeric(numeric)};
}

JsonbValue
integer_value(int64 integer)
{
	return (JsonbValue){.type = jbvNumeric,
						.val.numeric = int64_to_numeric(integer)};
}

JsonbValue
number_value(const char *text)
{
	return numeric_value(DirectFunctionCall3(numeric_in, CStringGetDatum(text),
											 ObjectIdGetDatum(InvalidOid),
											 Int32GetDatum(-1)));
}

/* These are the strings of to_jsonb(). */
static JsonbValue
non_finite_value(float8 number)
{
	return string_value(isnan(number) ? "NaN"
						: number > 0  ? "Infinity"
									  : "-Infinity");
}

/* For at most 17 digits.  It is quicker than numeric_in(). */
static JsonbValue
value_of_shortest(const char *text)
{
	const char *next = text + (text[0] == '-');
	const char *point = NULL;
	int64 digits = 0;
	int scale;

	for (; *next != '\0' && *next != 'e'; next++)
	{
		if (*next == '.')
			point = next;
		else
			digits = digits * 10 + (*next - '0');
	}
	scale = (point ? next - point - 1 : 0) -
			(*next == 'e' ? strtol(next + 1, NULL, 10) : 0);
	if (scale < 0)
		return number_value(text);
	return numeric_value(NumericGetDatum(
		int64_div_fast_to_numeric(text[0] == '-' ? -digits : digits, scale)));
}

/* The casts to numeric would drop digits. */
JsonbValue
float_value(float4 number)
{
	char text[FLOAT_SHORTEST_DECIMAL_LEN];

	if (!isfinite(number))
		return non_finite_value(number);
	(void) float_to_shortest_decimal_buf(number, text);
	return value_of_shortest(text);
}

JsonbValue
double_value(float8 number)
{
	char text[DOUBLE_SHORTEST_DECIMAL_LEN];

	if (!isfinite(number))
		return non_finite_value(number);
	(void) double_to_shortest_decimal_buf(number, text);
	return value_of_shortest(text);
}

JsonbValue
bytes_value(Bytes bytes)
{
	char *text = palloc(2 + 2 * bytes.len);
	int len = 2 + hex_encode((const char *) bytes.data, bytes.len, text + 2);

	text[0] = '\\';
	text[1] = 'x';
	return (JsonbValue){.type = jbvString,
						.val.string = {.len = len, .val = text}};
}

JsonbValue
array_value(JsonbValue *elements, int n_elements)
{
	return (JsonbValue){.type = jbvArray,
						.val.array = {.nElems = n_elements, .elems = elements}};
}

JsonbValue
object_value(JsonbPair *pairs, int n_pairs)
{
	return (JsonbValue){.type = jbvObject,
						.val.object = {.nPairs = n_pairs, .pairs = pairs}};
}

static int
compare_keys(const JsonbPair *a, const JsonbPair *b)
{
	int len = a->key.val.string.len;

	return len != b->key.val.string.len
			   ? len - b->key.val.string.len
			   : memcmp(a->key.val.string.val, b->key.val.string.val, len);
}

static int
compare_pairs(const void *left, const void *right, void *unused)
{
	const JsonbPair *a = left;
	const JsonbPair *b = right;
	int order = compare_keys(a, b);

	return order != 0 ? order : (int) a->order - (int) b->order;
}

int
sort_pairs(JsonbPair *pairs, int n_pairs)
{
	int n_kept = 0;

	for (int i = 0; i < n_pairs; i++)
		pairs[i].order = i;
	if (n_pairs < 2)
		return n_pairs;
	qsort_interruptible(pairs, n_pairs, sizeof(JsonbPair), compare_pairs, NULL);
	for (int i = 0; i < n_pairs; i++)
		if (i + 1 == n_pairs || compare_keys(&pairs[i], &pairs[i + 1]) != 0)
			pairs[n_kept++] = pairs[i];
	return n_kept;
}

JsonbValue
unpacked_value(const JsonbValue *value)
{
	JsonbParseState *state = NULL;

	return value->type == jbvBinary
			   ? *pushJsonbValue(&state, WJB_ELEM,
								 unconstify(JsonbValue *, value))
			   : *value;
}
