// Only a launcher that sets CPATH makes this header visible.
#if __has_include(<extra.h>)
#include <extra.h>
#else
#define VALUE 1
#endif
