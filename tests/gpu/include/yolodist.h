/* Stands in for the packed header in an example: it only declares the API. */
#include "api.h"
