/*-------------------------------------------------------------------------
 *
 * checks.c
 *	  cmocka, and what the tests of wire/ and client/ add to it.
 *
 *-------------------------------------------------------------------------
 */
#include "unit/checks.h"

#define POOL_SIZE (1024 * 1024)

void
assert_contains(const char *text, const char *part)
{
	if (text == NULL || strstr(text, part) == NULL)
		fail_msg("\"%s\" is not in \"%s\"", part, text ? text : "(null)");
}

void
assert_same_message(const Message *a, const Message *b)
{
	assert_bytes_equal(a->payload, b->payload);
	assert_bytes_equal(a->key, b->key);
	assert_bytes_equal(a->ordering_key, b->ordering_key);
	assert_int_equal(a->key_is_base64, b->key_is_base64);
	assert_int_equal(a->event_time, b->event_time);
	assert_int_equal(a->deliver_at, b->deliver_at);
	assert_int_equal(a->n_properties, b->n_properties);
	for (size_t i = 0; i < a->n_properties; i++)
	{
		assert_bytes_equal(a->properties[i].name, b->properties[i].name);
		assert_bytes_equal(a->properties[i].value, b->properties[i].value);
	}
}

uint32_t
random_below(uint32_t bound)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005U + 1442695040888963407U;
	return (state >> 32) % bound;
}

Bytes
random_bytes(size_t len)
{
	static uint8_t pool[POOL_SIZE];
	static bool filled = false;

	for (size_t i = 0; !filled && i < POOL_SIZE; i++)
		pool[i] = i % 256 < 32 ? random_below(256) : pool[i - 32];
	filled = true;
	return (Bytes){pool + random_below(POOL_SIZE - len + 1), len};
}

static Bytes
random_part(void)
{
	uint32_t kind = random_below(4);

	return kind == 0 ? (Bytes){0}
					 : random_bytes(kind == 1 ? 0 : random_below(300));
}

Message
random_message(void)
{
	static Property properties[3];
	Message message = {.properties = properties};

	message.payload = random_part();
	message.key = random_part();
	message.key_is_base64 = random_below(2);
	message.ordering_key = random_part();
	message.event_time = (uint64_t) random_below(2) << 41;
	message.n_properties = random_below(COUNT_OF(properties) + 1);
	for (size_t i = 0; i < message.n_properties; i++)
	{
		properties[i].name = random_bytes(random_below(4));
		properties[i].value = random_bytes(random_below(200));
	}
	return message;
}

void
random_damage(ByteBuffer *buffer)
{
	for (uint32_t n = 1 + random_below(3); n > 0; n--)
		buffer->data[random_below(buffer->len)] = random_below(256);
	if (random_below(4) == 0)
		buffer->len = random_below(buffer->len);
}
