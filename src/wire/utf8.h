/*-------------------------------------------------------------------------
 *
 * utf8.h
 *	  Decoding UTF-8.
 *
 *-------------------------------------------------------------------------
 */
#ifndef WIRE_UTF8_H
#define WIRE_UTF8_H

#include "wire/bytes.h"

#define UTF8_INVALID UINT32_MAX

/* Take one code point off text that is not empty, or else one bad byte. */
extern uint32_t utf8_next(Bytes *text);

#endif /* WIRE_UTF8_H */
