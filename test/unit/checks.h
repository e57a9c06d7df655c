/*-------------------------------------------------------------------------
 *
 * checks.h
 *	  cmocka, and what the tests of wire/ and client/ add to it.
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNIT_CHECKS_H
#define UNIT_CHECKS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "wire/message.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The bytes of a string literal, NULs included. */
#define LITERAL(text) ((Bytes){(const uint8_t *) (text), sizeof(text) - 1})

#define assert_bytes_equal(a, b) assert_true(bytes_equal(a, b))

extern void assert_contains(const char *text, const char *part);
extern void assert_same_message(const Message *a, const Message *b);

/* The same sequence in every run. */
extern uint32_t random_below(uint32_t bound);

/* Compressible, and valid for the life of the program. */
extern Bytes random_bytes(size_t len);

/* Each part may be absent or empty.  The properties last until the next. */
extern Message random_message(void);

/* Change a few bytes, and perhaps cut off the end. */
extern void random_damage(ByteBuffer *buffer);

#endif /* UNIT_CHECKS_H */
