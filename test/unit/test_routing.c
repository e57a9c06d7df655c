/*-------------------------------------------------------------------------
 *
 * test_routing.c
 *	  Keys go to the partitions that the Java client would choose.
 *
 *-------------------------------------------------------------------------
 */
#include "unit/checks.h"
#include "wire/routing.h"

/* More partitions than any masked hash, so that the route is the hash. */
#define UNBOUNDED UINT32_MAX

static void
hashes_match_java(void **state)
{
	const struct
	{
		Bytes key;
		int32_t hash_code;
		uint32_t murmur3;
	} vectors[] = {
		{LITERAL(""), 0, 0x00000000},
		{LITERAL("a"), 97, 0x3C2569B2},
		{LITERAL("hello"), 99162322, 0x248BFA47},
		{LITERAL("order-12345"), 478832884, 0x6A6661C6},
		{LITERAL("polygenelubricants"), INT32_MIN, 0xC1A91E60},
		{LITERAL("café"), 3045921, 0x241C0F08},
		{LITERAL("日本語"), 25921943, 0xA5A47297},
		{LITERAL("😀 ok"), 1276860857, 0x7A740940},
		{LITERAL("a\0b"), 93315, 0x6F8CC6A6},
	};

	for (size_t i = 0; i < COUNT_OF(vectors); i++)
	{
		Bytes key = vectors[i].key;
		uint32_t java = vectors[i].hash_code & INT32_MAX;

		assert_int_equal(route_key(HASHING_JAVA, key, UNBOUNDED), java);
		assert_int_equal(route_key(HASHING_JAVA, key, 7), java % 7);
		assert_int_equal(route_key(HASHING_MURMUR3, key, UNBOUNDED),
						 vectors[i].murmur3 & INT32_MAX);
	}
}

static void
invalid_utf8_is_replaced(void **state)
{
	assert_int_equal(route_key(HASHING_JAVA, LITERAL("\xF0"), UNBOUNDED),
					 0xFFFD);
	assert_int_equal(route_key(HASHING_JAVA, LITERAL("\xC3z"), UNBOUNDED),
					 0xFFFD * 31 + 'z');
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hashes_match_java),
		cmocka_unit_test(invalid_utf8_is_replaced),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
