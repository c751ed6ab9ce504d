"""One builder for each paper. This list is the registry: importing a builder registers its model name."""

from fm_keras.models.afm import AFM as AFM
from fm_keras.models.autoint import AutoInt as AutoInt
from fm_keras.models.bilinear_ffm import BilinearFFM as BilinearFFM
from fm_keras.models.dcn_v2 import DCNv2 as DCNv2
from fm_keras.models.deepfm import DeepFM as DeepFM
from fm_keras.models.din import DIN as DIN
from fm_keras.models.esmm import ESMM as ESMM
from fm_keras.models.ffm import FFM as FFM
from fm_keras.models.fibinet import FiBiNET as FiBiNET
from fm_keras.models.finalmlp import FinalMLP as FinalMLP
from fm_keras.models.fm import FM as FM
from fm_keras.models.fmfm import FmFM as FmFM
from fm_keras.models.fwfm import FwFM as FwFM
from fm_keras.models.hofm import HOFM as HOFM
from fm_keras.models.lr import LR as LR
from fm_keras.models.ls_plm import LSPLM as LSPLM
from fm_keras.models.mmoe import MMoE as MMoE
from fm_keras.models.nfm import NFM as NFM
from fm_keras.models.poly2 import Poly2 as Poly2
from fm_keras.models.xdeepfm import XDeepFM as XDeepFM
