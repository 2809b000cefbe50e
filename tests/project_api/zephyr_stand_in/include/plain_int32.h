/* Under Zephyr, int32_t is int and uintptr_t is long; GCC for Arm has them the other way round. */
#undef __INT32_TYPE__
#undef __UINT32_TYPE__
#undef __INTPTR_TYPE__
#undef __UINTPTR_TYPE__
#define __INT32_TYPE__ int
#define __UINT32_TYPE__ unsigned int
#define __INTPTR_TYPE__ long int
#define __UINTPTR_TYPE__ long unsigned int
