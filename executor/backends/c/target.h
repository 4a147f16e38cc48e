/* How kernels and the runtime library alike are built for each system. */

#if __SIZEOF_POINTER__ != 8 || defined(__CYGWIN__)
#error "this compiler makes code that a 64-bit Python cannot load"
#endif

#ifdef _WIN32
#define PJ_EXPORT __attribute__((dllexport))
#else
#define PJ_EXPORT __attribute__((visibility("default")))
#endif

/* Microsoft's compiler has no `__int128`, and casts a float that is too large in its own way. */
#ifdef _WIN32
enum { PJ_MSVC_BUILT_NUMPY = 1 };
#else
enum { PJ_MSVC_BUILT_NUMPY = 0 };
#endif
enum { PJ_LOW_WORD = PJ_MSVC_BUILT_NUMPY, PJ_HIGH_WORD = !PJ_LOW_WORD }; /* of PCG64's numbers */

/* On Windows GCC spills wide vectors as if it had aligned the stack for them, which it cannot
   (its bug 54412). So the assembler is told to make every such move an unaligned one. */
#if defined(_WIN32) && defined(__AVX__) && !defined(__clang__)
#define PJ_RESPELL(aligned, unaligned) \
    __asm__(".macro " #aligned " operands:vararg\n" #unaligned " \\operands\n.endm");
PJ_RESPELL(vmovaps, vmovups) PJ_RESPELL(vmovapd, vmovupd) PJ_RESPELL(vmovdqa, vmovdqu)
PJ_RESPELL(vmovdqa32, vmovdqu32) PJ_RESPELL(vmovdqa64, vmovdqu64)
#endif
