/*-------------------------------------------------------------------------
 *
 * trouble.c
 *	  What can stand between a client and a session with its broker.
 *
 *-------------------------------------------------------------------------
 */
#include <stdarg.h>
#include <stdio.h>

#include "client/trouble.h"

bool
mishap_set(Mishap *mishap, Trouble trouble, const char *format, ...)
{
	va_list arguments;

	mishap->trouble = trouble;
	va_start(arguments, format);
	vsnprintf(mishap->text, sizeof(mishap->text), format, arguments);
	va_end(arguments);
	return false;
}
